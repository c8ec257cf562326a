"""`report.html`: one file that needs nothing else. This package only renders what it is given."""
