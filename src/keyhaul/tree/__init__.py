"""Builds joined: which unit claims what, who depends on whom, tenants and pauses."""
