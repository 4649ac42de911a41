"""The shapes of the list and Git generators, for the check of the table of fields."""

from keyhaul.dialects.argo.sets.from_git import Git
from keyhaul.dialects.argo.sets.generators import List

_List, _Git = List, Git
