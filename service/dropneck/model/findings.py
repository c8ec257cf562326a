"""What training has to tell the user, each with a code that a program can act on."""

from collections.abc import Iterable
from typing import Literal, Self

from pydantic import ConfigDict, Field

from dropneck.model.record import Record

# Stored models hold these codes, so a code is never renamed. docs/findings.md says what each one means.
FindingCode = Literal[
    # The columns
    "leak",
    "columns_left_out",
    "columns_not_read",
    "presence_only",
    "read_as_categories",
    "similar_spellings",
    "time_columns",
    "unusual_texts",
    "missing_pictures",
    "unusual_rows",
    # The rows and their labels
    "rows_left_out",
    "rows_sampled",
    "missing_labels",
    "label_of_last_sample",
    "missing_word_as_class",
    "empty_label_sets",
    "outliers_left_out",
    # The test rows
    "test_overlap",
    "test_rows_left_out",
    "test_lacks_column",
    "outliers_scored",
    "unseen_class",
    "few_groups",
    "recall_overestimated",
    "encoder_may_know_rows",
    # The scores
    "no_signal",
    "too_few_rows",
    "base_rate_only",
    "worse_on_later_rows",
    "poor_coverage",
    # The decisions
    "rare_class",
    "threshold_missed",
    "threshold_not_set",
    "abstain_missed",
    # The model
    "size_chosen",
    "shorter_codes",
    "weights_removed",
    "cost_of_bits",
    "speedup_missed",
    "refit_changed_columns",
    "clients_affected",
    "report_failed",
    "uncoded",
]


class Finding(Record):
    """Something that training found, such as a leak or a column that it left out."""

    model_config = ConfigDict(extra="ignore")

    # A plain string, so that this release can open a model with a code that a later one adds.
    code: str = Field(description="Such as `leak` or `no_signal`. It stays the same in every release.")
    message: str = Field(description="For people. Its wording may change.")
    is_warning: bool = Field(False, description="Whether it is a reason not to rely on the model.")
    columns: tuple[str, ...] = Field((), description="The columns that it is about, if any.")
    target: str | None = Field(None, description="The target that it is about, if any.")

    @classmethod
    def note(
        cls, code: FindingCode, message: str, *, columns: Iterable[str] = (), target: str | None = None
    ) -> Self:
        return cls(code=code, message=message, columns=tuple(columns), target=target)

    @classmethod
    def warning(
        cls, code: FindingCode, message: str, *, columns: Iterable[str] = (), target: str | None = None
    ) -> Self:
        return cls(code=code, message=message, is_warning=True, columns=tuple(columns), target=target)
