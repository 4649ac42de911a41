"""Options as Go's pflag spells them: --switch=false, and lists with commas."""

import csv
from collections.abc import Iterator

import click

Word = tuple[str, str | None]
"""An option with its value, or any other word with none."""

_BOOLEANS = {
    **dict.fromkeys(("1", "t", "T", "true", "True", "TRUE"), True),
    **dict.fromkeys(("0", "f", "F", "false", "False", "FALSE"), False),
}


def comma_separated(_: click.Context, __: click.Parameter, values: tuple[str, ...]) -> tuple[str, ...]:
    try:
        return tuple(item for value in values for row in csv.reader([value], strict=True) for item in row)
    except csv.Error:
        raise click.BadParameter("this is not a comma-separated list") from None


class PflagCommand(click.Command):
    def adjusted(self, ctx: click.Context, words: list[Word]) -> list[Word]:
        return words

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        options = {name: each for each in self.params if isinstance(each, click.Option) for name in each.opts}
        for_click, switches = [], {}
        for word, value in self.adjusted(ctx, list(_words(args, options))):
            for_click.append(word)
            if word in options and options[word].is_flag:
                if value not in (None, *_BOOLEANS):
                    raise click.BadParameter("write true or false", ctx, options[word])
                switches[options[word].name] = _BOOLEANS[value or "true"]
            elif value is not None:
                for_click.append(value)
        rest = super().parse_args(ctx, for_click)
        ctx.params.update({name: is_on for name, is_on in switches.items() if name and name in ctx.params})
        return rest


def _words(args: list[str], options: dict[str, click.Option]) -> Iterator[Word]:
    words = iter(args)
    for word in words:
        name, equals, value = word.partition("=")
        if word == "--":
            yield from ((each, None) for each in (word, *words))
        elif name not in options:
            yield word, None
        elif equals:
            yield name, value
        else:
            yield name, None if options[name].is_flag else next(words, None)
