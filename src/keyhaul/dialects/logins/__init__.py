"""Reads the credentials of other clusters, in the forms that Flux and Argo CD have for them."""
