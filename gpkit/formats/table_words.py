"""The names that genotype tables give to the columns that hold no calls, as `plain_word` spells them."""

import re


def _words(text: str) -> tuple[str, ...]:
    return tuple(text.split())


def plain_word(name: bytes) -> str:
    """A name in lower case without punctuation, so that Sample ID, sample_id and #sample.id are equal."""
    return re.sub(r"[\W_]", "", name.decode("latin-1").lower())


# Columns that name the row.
ANIMAL_NAMES = _words(
    "iid id animal animalid ind indiv individual individualid sample sampleid samplename subjectid dnaassay "
    "taxa taxon line lineid linename genotype gid accession clone cultivar variety entry germplasm hybrid"
)
MARKER_NAMES = _words(
    "alleleid probesetid marker markers markerid markername snpid snpname rs rsid locus variant variantid "
    "cloneid snp"
)

DART_NAME = re.compile(rb"X?[0-9]+[|.]F[|.][0-9]")  # 100|F|0-5:A>G, also as R respells it
CONTROL = "NTC"  # the name of a well without DNA

# Columns that describe the row.
PLINK_FACTS = _words("fid sid pat mat sire dam sex phenotype")
CHROMOSOMES = _words("chr chrom chromosome chrid")
POSITIONS = _words("pos position bp posbp positionbp physicalposition start")
HAPMAP_FACTS = _words("strand assembly center protlsid assaylsid panellsid qccode")
DART_FACTS = _words("oneratioref oneratiosnp freqhomref freqhomsnp freqhets avgpic repavg reproducibility")
FACTS = frozenset(
    (
        *(PLINK_FACTS + CHROMOSOMES + POSITIONS + HAPMAP_FACTS + DART_FACTS),
        *_words("family population pop breed generation group batch plate plateid well callrate"),
        *_words("comment comments note notes remark remarks"),
        *_words("alleles allele1 allele2 allelea alleleb ref alt cm linkagegroup maf freq frequency"),
    )
)
CERTAIN_FACTS = frozenset((*PLINK_FACTS, *CHROMOSOMES, *POSITIONS, *DART_FACTS, "alleles", "snp"))
WITHOUT_CALLS = FACTS.union(ANIMAL_NAMES, MARKER_NAMES, ("name", "unnamed0"))
