"""--device: whether a run's large matrices go to a graphics card."""

from collections.abc import Callable
from dataclasses import replace
from importlib.util import find_spec
from typing import NamedTuple

from gpkit.numerics import card
from gpkit.runtime import cluster
from gpkit.runtime.budget import size_text
from gpkit.runtime.costs import H100, Capacity, Cost, core_seconds
from gpkit.runtime.errors import InputError
from gpkit.runtime.progress import log
from gpkit.workflows.options.shared import CPU, GPU
from gpkit.workflows.run import Run

START_SECONDS = 2.0  # to import CuPy and to start the card


class Offer(NamedTuple):
    """A job's cost on a device, and the rank of its least exact solver."""

    cost: Cost
    rank: int = 0  # the rank of the job's least exact solver


# A Planner gives a job's offer on a card, or on the CPU for None. It raises InputError if there is no offer.
Planner = Callable[[Capacity | None], Offer]


def started() -> card.Card:
    """Start the machine's graphics card, or raise InputError with the remedy."""
    if not find_spec("cupy"):
        raise InputError(
            "--device gpu needs CuPy, which is not installed. Install gpkit with its extra gpu, as "
            "docs/reference/scale.md shows, or give --device cpu."
        )
    try:
        from gpkit.numerics.cuda import Cuda

        return Cuda()
    except (ImportError, OSError, RuntimeError, MemoryError) as error:
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise InputError(
            f"--device gpu cannot start a GPU ({cause}). See with nvidia-smi that this job has one and its "
            "driver, and that CuPy is built for that driver's CUDA. Or give --device cpu."
        ) from None


def chosen_card(planner: Planner, run: Run, dry: bool = False) -> Capacity | None:
    """The capacity of the chosen card, or None for the CPU. Unless `dry`, the card serves the whole run."""
    run.summary["device"] = CPU
    if run.device == CPU:
        return None
    device = _demanded(dry) if run.device == GPU else _if_faster(planner)
    if run.device != GPU and not device:
        return None
    capacity = device.capacity if device else H100
    run.summary |= {"device": GPU, "gpu": capacity.name}
    if device and not dry:
        log.info("Using the %s, with %s free.", capacity.name, size_text(capacity.memory))
        run.at_end.enter_context(card.using(device))
    return capacity


def _demanded(dry: bool) -> card.Card | None:
    """The card for --device gpu. A dry run may get None, since it is often made on a login node."""
    if cluster.workers():
        raise InputError("--device gpu works in one process. Drop --scheduler and --cluster, or --device.")
    try:
        return started()
    except InputError:
        if not dry:
            raise
        log.info("No GPU can be used here, so the plan is for an %s.", H100.name)
        return None


def _if_faster(planner: Planner) -> card.Card | None:
    """The card, if the job gains by it. No card is started unless a very good one would be a gain."""
    if cluster.workers() or not find_spec("cupy"):
        return None
    plain = _offer(planner, None)
    if not _gains(_offer(planner, replace(H100, memory=2 * H100.memory)), plain):
        return None
    try:
        device = started()
    except InputError as error:
        log.info("This job would be faster on a GPU, but runs on the CPU. %s", error)
        return None
    if _gains(_offer(planner, device.capacity), plain):
        return device
    name, memory = device.capacity.name, size_text(device.capacity.memory)
    log.info("The %s, with %s free, is too small or too slow for this job. It runs on the CPU.", name, memory)
    return None


def _offer(planner: Planner, capacity: Capacity | None) -> Offer | None:
    try:
        return planner(capacity)
    except InputError:
        return None


def _gains(on_card: Offer | None, plain: Offer | None) -> bool:
    """Whether the GPU's offer beats the CPU's. An exact solution goes before a faster approximate one."""
    if not on_card or not on_card.cost.card_memory or on_card.cost.obstacle:
        return False
    with_start = on_card.cost.seconds + core_seconds(START_SECONDS)
    return not plain or (on_card.rank, with_start) < (plain.rank, plain.cost.seconds)
