"""Delivers messages to webhooks, chat and paging services and Git hosts. It knows no dialect."""
