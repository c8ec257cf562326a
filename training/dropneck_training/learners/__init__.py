"""The learners that can predict a target from columns, and how they are compared on validation rows."""
