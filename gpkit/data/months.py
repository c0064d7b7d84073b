"""The months' names in the languages in which spreadsheets commonly write dates."""

import re
import unicodedata

from gpkit.data.spellings import ACCENTS

# English, French, German, Spanish, Portuguese, Italian, Dutch and the Scandinavian languages, without accents
NAMES = (
    "january janvier januar janner enero janeiro gennaio januari",
    "february fevrier februar febrero fevereiro febbraio februari",
    "march mars marz mrz marzo marco maart mrt marts",
    "april avril abril aprile",
    "may mai mayo maio maggio mei maj",
    "june juin juni junio junho giugno",
    "july juillet juli julio julho luglio",
    "august aout agosto augustus augusti",
    "september septembre septiembre setembro settembre",
    "october octobre oktober octubre outubro ottobre",
    "november novembre noviembre novembro",
    "december decembre dezember diciembre dezembro dicembre desember",
)
NAMED_DAY = re.compile(r"([0-9]{1,2})\W+(?:de )?([^\W\d_]{3,})\W+(?:de )?([0-9]{2}|[0-9]{4})")


def with_english_month(cell: str) -> str:
    """The date with its month in English, as 15 february 19 for 15-févr.-19. Other text stays as it is."""
    if not (match := NAMED_DAY.fullmatch(cell)):
        return cell
    word = ACCENTS.sub("", unicodedata.normalize("NFKD", match[2].casefold()))
    months = [names for names in map(str.split, NAMES) if any(name.startswith(word) for name in names)]
    return f"{match[1]} {months[0][0]} {match[3]}" if len(months) == 1 else cell
