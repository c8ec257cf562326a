"""Values that identify people. A model stores its categories, so such a column stays out of it."""

import re
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from dropneck.arrays import Floats
from dropneck.model.heads import Label
from dropneck_training.data.categories import QUANTITY_NAME, name_words

_FEW_ROWS = 20  # a person has fewer rows than this, as a rule, and an ordinary category more
_MANY_PEOPLE = 10  # fewer values under a name such as `owner` are kinds of owner
_SAMPLE, _MAX_LENGTH = 500, 200  # values of a column, and characters of each, that are looked at

_STREET = (
    "street|st|road|rd|avenue|ave|lane|ln|drive|dr|boulevard|blvd|court|ct|place|pl|way|close|terrace"
    "|crescent|square|highway|hwy|parkway|circle|trail|gardens|row"
)
_EMAIL = re.compile(r"[\w.+-]@[\w-]+\.\w")
_ADDRESS = re.compile(
    r"^(\d{1,3}\.){3}\d{1,3}$|^(?=.*::|(.*:){5})[\da-f:]{7,39}$"  # an IP or MAC address
    r"|^@[a-z][\w.]{2,}$"  # a handle
    r"|^[a-z]{2}\d\d( ?[a-z\d]{4}){3,7}( ?[a-z\d]{1,3})?$(?<=\d\d)"  # an IBAN
    rf"|\b\d+[a-z]?,? ([\w.'-]+ ){{1,4}}({_STREET})\b|\b(apt|suite|p\.? ?o\.? box)\.? \d"
    r"|(stra(ss|ß)e|str\.|weg|platz|gasse|allee|straat|laan|gatan?|vägen|veien|vej|katu) \d"
    r"|^\d+,? (rue|avenue|boulevard|chemin|place) |^(via|calle|rua|avenida|ul\.) \D+ \d",
    re.IGNORECASE,
)
_PHONE = re.compile(r"(\+?\(?\d[\d ()./-]{5,}\d)( ?(x|ext\.?) ?\d+)?")
# Long US postcodes, ranges, decimals, versions and dates.
_NOT_PHONE = re.compile(
    r"\d{5}-\d{4}|(19|20)\d\d ?[-/] ?(19|20)\d\d|\d+0 ?- ?\d+[09]|[\d.]*0[01] ?- ?[\d.]+00"
    r"|\d+\.\d+|\d+\.\d\.[\d.]+"
    r"|\d{4}[-/.]\d\d[-/.]\d\d|\d\d?[-/.]\d\d?[-/.]\d{4}"
)

_PERSON = (
    "customer|client|patient|user|member|employee|person|student|pupil|owner|author|doctor|physician|nurse"
    "|teacher|driver|agent|manager|contact|applicant|passenger|player|buyer|seller|guest|donor"
    "|participant|respondent|sender|recipient|rep|salesperson|tenant|borrower|holder|cust|staff|assignee"
    "|supervisor|technician|clerk|cashier|reviewer"
)
_CALLED_PERSON = re.compile(
    rf"^(?!user agent$|last contact$)(\w+ )?({_PERSON}) ?(id|no|nr|number|code|key|name)?$"
    r"|^(full|first|last|given|family|sur|nick) ?name$|^(login|(\w+ )?address( line)?|assigned to)$"
    r"|^(creat|updat|modifi|edit|enter|approv|review|handl|submitt|report|referr|sign|treat|own)ed by$"
)
_CALLED_NUMBER = re.compile(
    r"\b(phone|telephone|telefon|tel|mobile|cell|fax|msisdn|ssn|passport|iban|contact|nhs|mrn|card|account)"
    r"( ?(no|nr|num|number))?$"
)
_CALLED_PLACE = re.compile(
    r"\b(city|town|village|country|county|state|region|district|borough|neighbou?rhood|suburb|area|place"
    r"|location|station|airport|origin|destination|shop|store|branch|site|school|zip|postcode|postal)\b"
)
_CALLED_THING = re.compile(
    r"\b(team|company|brand|make|model|product|item|article|sku|ean|upc|gtin|isbn|barcode|part|category|type"
    r"|class|species|breed|variety|genre|colou?r|department|job|occupation|title|course|plan|version"
    r"|firmware|diagnosis|condition|channel|campaign|industry|sector|reason|status|topic)\b"
)
# Words that set the two-word names of places and goods apart from those of people.
_ORDINARY_WORD = re.compile(
    r"\b(new|old|san|santa|st|saint|los|las|fort|port|north|south|east|west|upper|lower|central|park|heights"
    r"|hills|city|beach|lake|valley|village|springs|bay|red|blue|large|small|pro|plus|ltd|inc|of|and|the)\b"
    r"|\w{3}([st]ion|ment|ure|ive|ology|itis|osis|ity|ness|ship|ic?al|ices)\b",
    re.IGNORECASE,
)
# Common given names in several languages. A fifth of a column's values starting with one is enough.
_GIVEN_NAMES = frozenset(
    """
    aaron adam ada ahmed aisha alan alex alexander ali alice amanda amelia amir amy ana andrea andrew angela
    ann anna anne anthony antonio ashley barbara ben benjamin betty bob brian carl carla carlos carmen carol
    catherine charles chen chloe chris christine christopher claire clara daniel david deborah diana diego
    donald donna dorothy edward elena elizabeth ella emily emma eric erik ethan eva eve fatima francesco
    frank gary george giulia grace greg hannah hans harry hassan heather helen henry hiroshi hugo ian ingrid
    isabel ivan jack jacob james jan jane janet jason javier jean jeffrey jennifer jessica joe john jonathan
    jorge jose josé joseph joshua juan julia julie justin karen karl kate kathleen kelly kenneth kevin kim
    kimberly lars laura lauren lena leo liam linda lisa luca lucas lucy luis marco margaret maria maría
    marie mario mark marta martin mary matthew max megan mei melissa mia michael michelle miguel mike
    mohamed mohammed muhammad nancy natalia nicholas nicole nina noah nora olga oliver olivia omar oscar
    pablo patricia patrick paul paula pedro peter pierre priya rachel rahul raj rebecca richard robert
    ronald rosa ruth ryan sam samuel sandra sara sarah scott sergei sharon simon sofia sophia sophie stefan
    stephanie stephen steve steven susan thomas tim timothy tom victor wei william yuki yusuf zoe
    """.split()  # noqa: SIM905
)
_HONORIFIC = re.compile(r"(mrs?|ms|miss|dr)\.? [^\W\d]{2}", re.IGNORECASE)


def without_contacts(name: str, labels: Sequence[Label]) -> list[Label]:
    """Even an ordinary column may hold a stray address or telephone number."""
    words = name_words(name)
    return [label for label in labels if not _is_contact(str(label)[:_MAX_LENGTH], words)]


def names_people(name: str, counts: Mapping[Label, int]) -> bool:
    """Whether a column's categories, with their numbers of rows, are people or ways to reach them."""
    words, values = name_words(name), [str(label)[:_MAX_LENGTH] for label in list(counts)[:_SAMPLE]]

    def share(test: Callable[[str], object]) -> float:
        return sum(bool(test(value)) for value in values) / len(values)

    have_few_rows = len(counts) >= _MANY_PEOPLE / 2 and np.median(list(counts.values())) < _FEW_ROWS
    are_many, are_full_names = len(counts) >= _MANY_PEOPLE, share(_is_full_name) >= 0.8
    # A plain `name` may be a product's or a country's.
    is_called_so = _CALLED_PERSON.search(words) or (words == "name" and (have_few_rows or are_full_names))
    if (is_called_so and (have_few_rows or are_many)) or share(lambda v: _is_contact(v, words)) >= 0.3:
        return True
    # The last word says what a column holds: a `site lead` is no place.
    subject = re.sub(r" (name|of .*)$", "", words).rpartition(" ")[2]
    if not is_called_so and (_is_impersonal(subject) or share(_ORDINARY_WORD.search) >= 0.2):
        return False
    if not are_full_names:  # one given name alone is likelier a word, as Jan and max are
        return share(_given_name) >= 0.5 and len(set(filter(None, map(_given_name, values)))) > 1
    are_capitalised = share(lambda value: value[0].isupper()) > 0.8
    could_be_any_names = have_few_rows and are_many and (are_capitalised or len(counts) >= 5 * _MANY_PEOPLE)
    return bool((could_be_any_names and not _is_impersonal(words)) or share(_given_name) >= 0.2)


def number_people(name: str, numbers: Floats) -> bool:
    """Whether whole numbers are telephone or account numbers, or the numbers of people with several rows."""
    words, values = name_words(name), np.unique(numbers)
    if _CALLED_NUMBER.search(words) and np.median(values) >= 1e6:
        return True
    if len(values) < _MANY_PEOPLE or len(values) > len(numbers) / 1.5:
        return False
    if QUANTITY_NAME.search(words) or words.endswith("staff"):
        return False
    if _CALLED_PERSON.search(words):
        return True
    if _is_impersonal(words):
        return False
    digits = np.log10(np.maximum(values, 1))
    # Seconds or milliseconds since 1970, and 202403311200, all start with 10 to 20.
    are_times = (digits % 1 < np.log10(2.1)).all() and int(digits[0]) in (9, 11, 12, 13, 15, 18)
    are_round = (values % 100 == 0).mean() > 0.5
    return bool(digits[0] >= 8 and np.ptp(digits) < 1 and not (are_times or are_round))


def _is_impersonal(words: str) -> bool:
    return bool(_CALLED_PLACE.search(words) or _CALLED_THING.search(words))


def _is_contact(value: str, words: str) -> bool:
    """`words` name the column. A "16 GB flash drive" reads like an address, and a code like a phone."""
    if _EMAIL.search(value) or (_ADDRESS.search(value) and not _CALLED_THING.search(words)):
        return True
    match, is_called_so = _PHONE.fullmatch(value), _CALLED_NUMBER.search(words)
    if match is None or (not is_called_so and (_NOT_PHONE.fullmatch(value) or _is_impersonal(words))):
        return False
    # Seven or eight bare digits are as likely to be the code of a thing.
    return sum(map(str.isdigit, match[1])) >= (9 if value.isdigit() and not is_called_so else 7)


def _is_full_name(value: str) -> bool:
    words = re.sub(r"[.'’-]", "", value).replace(",", " ").split()
    return 2 <= len(words) <= 4 and all(map(str.isalpha, words))


def _given_name(value: str) -> str | None:
    """A common given name in a short text, or else all of one such as `Dr Okafor`."""
    words = re.findall(r"[^\W\d_]+", value.lower())
    if len(words) > 4:
        return None
    return min(_GIVEN_NAMES.intersection(words), default=value if _HONORIFIC.match(value) else None)
