"""The messages of a dataset's or a model's findings."""


def notes_of(owner):
    return tuple(each.message for each in owner.findings if not each.is_warning)


def warnings_of(owner):
    return tuple(each.message for each in owner.findings if each.is_warning)
