"""The inverses of A and H, as the triplets that ASReml and BLUPF90 read, without their zeros."""

from typing import Any

import numpy as np
from scipy import sparse

from gpkit.formats.matrices import PathFor
from gpkit.numerics.arrays import Floats, Texts
from gpkit.runtime.budget import spans

SUFFIX_OF = {"asreml": ".giv", "blupf90": ".Gi.txt"}


def write_sparse_inverse(
    path_for: PathFor, layout: str, ids: Texts, inverse: Any, core: Floats | None
) -> None:
    """`core` is added among the first animals."""
    count = 0 if core is None else len(core)
    with path_for(SUFFIX_OF[layout]).open("w") as file:
        for span in [
            *spans(count, 64),
            *(slice(count + own.start, count + own.stop) for own in spans(len(ids) - count, 2**16)),
        ]:
            band = inverse[span]
            if core is not None and span.start < count:
                band = sparse.csr_array(band[:, :count].toarray() + core[span])
            band = sparse.tril(band, span.start, "csr").sorted_indices().tocoo()
            cells = np.column_stack([band.row + span.start + 1, band.col + 1, band.data])
            file.write("%d %d %.10g\n" * len(cells) % tuple(cells.ravel().tolist()))
    rows = "".join(f"{number} {animal}\n" for number, animal in enumerate(ids, 1))
    path_for(".rows.txt").write_text(rows, encoding="utf-8")
