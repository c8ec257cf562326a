"""Values that identify people. A model stores its categories, so such a column stays out of it."""

import re
from collections.abc import Mapping

import numpy as np

from dropneck.model.heads import Label
from dropneck_training.data.categories import name_words
from dropneck_training.data.splits import Floats

_FEW_ROWS = 20  # a person has fewer rows than this, as a rule, and an ordinary category more
_MANY_PEOPLE = 10  # fewer values under a name such as `owner` are kinds of owner
_SAMPLE = 500

_STREET = (
    "street|st|road|rd|avenue|ave|lane|ln|drive|dr|boulevard|blvd|court|ct|place|pl|way|close|terrace"
    "|crescent|square|highway|hwy|parkway|circle|trail|gardens|row"
)
_CONTACT = re.compile(
    r"[\w.+-]@[\w-]+\.\w"  # an e-mail address
    r"|^(\d{1,3}\.){3}\d{1,3}$"  # an IP address
    r"|^[a-z]{2}\d\d( ?[a-z\d]{4}){3,7}( ?[a-z\d]{1,3})?$(?<=\d\d)"  # an IBAN
    rf"|\b\d+[a-z]?,? ([\w.'-]+ ){{1,4}}({_STREET})\b|\b(apt|suite|p\.? ?o\.? box)\.? \d"
    r"|(stra(ss|ß)e|str\.|weg|platz|gasse|allee|straat|laan|gatan?|vägen|veien|vej|katu) \d"
    r"|^\d+,? (rue|avenue|boulevard|chemin|place) |^(via|calle|rua|avenida|ul\.) \D+ \d",
    re.IGNORECASE,
)
_PHONE = re.compile(r"(\+?\(?\d[\d ()./-]{5,}\d)( ?(x|ext\.?) ?\d+)?")
# Long US postcodes, spans of years, other ranges, and decimals.
_NOT_PHONE = re.compile(r"\d{5}-\d{4}|(19|20)\d\d ?[-/] ?(19|20)\d\d|\d+0 ?- ?\d+[09]|\d+\.\d+")

_PERSON = (
    "customer|client|patient|user|member|employee|person|student|pupil|owner|author|doctor|physician|nurse"
    "|teacher|driver|agent|manager|contact|applicant|passenger|player|buyer|seller|guest|donor"
    "|participant|respondent|sender|recipient|rep|salesperson|tenant|borrower|holder|cust|staff|assignee"
)
_CALLED_PERSON = re.compile(
    rf"^(\w+ )?({_PERSON}) ?(id|no|nr|number|code|key|name)?$"
    r"|^(full|first|last|given|family|sur|nick)? ?name$"
    r"|^(login|(\w+ )?address( line)?|\w+ed (by|to))$"
)
_CALLED_NUMBER = re.compile(
    r"\b(phone|telephone|telefon|tel|mobile|cell|fax|msisdn|ssn|passport|iban|contact|nhs|mrn|card|account)"
    r"( ?(no|nr|num|number))?$"
)
_CALLED_THING = re.compile(
    r"\b(city|town|village|country|county|state|region|district|borough|neighbou?rhood|suburb|area|place"
    r"|location|station|airport|origin|destination|shop|store|branch|site|school|team|company|brand|make|model"
    r"|product|item|article|sku|ean|upc|gtin|isbn|barcode|part|category|type|class|species|breed|variety"
    r"|genre|colou?r|department|job|occupation|title|course|plan|zip|postcode|postal|version)\b"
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
    stephanie stephen steve steven susan thomas tim timothy tom victor wei william yuki yusuf zoe mr mrs ms
    miss dr
    """.split()  # noqa: SIM905
)


def is_contact(label: Label) -> bool:
    """Whether one value is an e-mail or street address, or the like, wherever it stands."""
    return bool(_CONTACT.search(str(label)[:200]))


def names_people(name: str, counts: Mapping[Label, int]) -> bool:
    """Whether a column's categories, with their numbers of rows, are people or ways to reach them."""
    words, values = name_words(name), [str(label)[:200] for label in list(counts)[:_SAMPLE]]
    is_thing = bool(_CALLED_THING.search(words))
    if np.mean([is_contact(value) or (_is_phone(value, words) and not is_thing) for value in values]) >= 0.3:
        return True
    if is_thing:
        return False
    have_few_rows = len(counts) > 2 and np.median(list(counts.values())) < _FEW_ROWS
    if _CALLED_PERSON.search(words) and (have_few_rows or len(counts) >= _MANY_PEOPLE):
        return True
    parts = [re.findall(r"[^\W\d_]+", value) for value in values]
    given = np.mean(
        [0 < len(each) <= 4 and not _GIVEN_NAMES.isdisjoint(map(str.lower, each)) for each in parts]
    )
    full = np.mean([_is_full_name(value) for value in values])
    if full >= 0.8:
        return bool(given >= 0.2 or (have_few_rows and len(counts) >= _MANY_PEOPLE))
    return bool(given >= 0.5)


def number_people(name: str, numbers: Floats) -> bool:
    """Whether whole numbers are telephone or account numbers, or the numbers of people with several rows."""
    words, values = name_words(name), np.unique(numbers)
    if _CALLED_NUMBER.search(words) and np.median(values) >= 1e6:
        return True
    if len(values) < _MANY_PEOPLE or len(values) > len(numbers) / 1.5 or _CALLED_THING.search(words):
        return False
    if _CALLED_PERSON.search(words):
        return True
    digits = np.log10(np.maximum(values, 1))
    # Seconds or milliseconds since 1970, and 202403311200, all start with 10 to 20.
    are_times = (digits % 1 < np.log10(2.1)).all() and int(digits[0]) in (9, 11, 12, 13, 15, 18)
    are_round = (values % 100 == 0).mean() > 0.5
    return bool(digits[0] >= 8 and np.ptp(digits) < 1 and not (are_times or are_round))


def _is_phone(value: str, column: str) -> bool:
    match = _PHONE.fullmatch(value)
    if match is None or (_NOT_PHONE.fullmatch(value) and not _CALLED_NUMBER.search(column)):
        return False
    # Seven or eight bare digits are as likely to be the code of a thing.
    least = 9 if value.isdigit() and not _CALLED_NUMBER.search(column) else 7
    return sum(map(str.isdigit, match[1])) >= least


def _is_full_name(value: str) -> bool:
    """Two to four words of letters, the first and last with a capital."""
    words = value.replace(",", " ").split()
    are_letters = all(re.sub(r"[.'’-]", "", word).isalpha() for word in words)
    return 2 <= len(words) <= 4 and are_letters and words[0][0].isupper() and words[-1][0].isupper()
