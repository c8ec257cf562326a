"""Values that a model must not store, told by their pattern: e-mail addresses, phone and account numbers."""

import re

from dropneck.model.answers import Label

_MAX_LENGTH = 200  # only this many characters of a value are searched
_CONTACT = re.compile(
    r"[\w.+-]@[\w-]+\.\w|^@[a-z][\w.]{2,}$"  # an e-mail address or a handle
    r"|^(\d{1,3}\.){3}\d{1,3}$|^(?=.*::|(.*:){5})[\da-f:]{7,39}$"  # an IP or MAC address
    r"|^[a-z]{2}\d\d( ?[a-z\d]{4}){3,7}( ?[a-z\d]{1,3})?$(?<=\d\d)"  # an IBAN
    r"|(?<![\d.])\d{9}",  # a shorter run of digits is as likely to be the code of a thing
    re.IGNORECASE,
)
_SPACED_DIGITS = re.compile(r"(?!\d+$)(\+?\(?\d[\d ()./-]{5,}\d)( ?(x|ext\.?) ?\d+)?")
# These look like phone numbers and are not: long US postcodes, ranges, decimals, versions and dates.
_NOT_PHONE = re.compile(
    r"\d{5}-\d{4}|(19|20)\d\d ?[-/] ?(19|20)\d\d|\d+0 ?- ?\d+[09]|[\d.]*0[01] ?- ?[\d.]+00"
    r"|\d+\.\d+|\d+\.\d\.[\d.]+"
    r"|\d{4}[-/.]\d\d[-/.]\d\d|\d\d?[-/.]\d\d?[-/.]\d{4}"
)


def is_contact(value: Label) -> bool:
    text = str(value)[:_MAX_LENGTH]
    if _CONTACT.search(text):
        return True
    match = _SPACED_DIGITS.fullmatch(text)
    return bool(match and not _NOT_PHONE.fullmatch(text) and sum(map(str.isdigit, match[1])) >= 7)
