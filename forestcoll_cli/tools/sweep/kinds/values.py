"""Field types for the models of a sweep file, read by the parsers of the command's flags."""

from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal

from pydantic import PlainValidator

from forestcoll_cli.ir.collectives import Collective
from forestcoll_cli.support.errors import InputError
from forestcoll_cli.support.units import parse_size
from forestcoll_cli.topology.language.values import SpecError, match_keyword, suggest


def scalar(parse: Callable[[str], object], written: object = str | int) -> PlainValidator:
    """A field that `parse` reads from a single value, which an editor knows as `written`."""

    def validate_text(value: object) -> object:
        if not isinstance(value, str):
            raise ValueError("must be a single value; to try several, move it under 'vary'")
        return parse(value)

    return PlainValidator(validate_text, json_schema_input_type=written)


def one_of(choices: Sequence[str]) -> Any:
    by_letters = {"".join(filter(str.isalnum, each)).lower(): each for each in choices}

    def choose(word: str) -> str:
        if letters := match_keyword(word, by_letters):
            return by_letters[letters]
        raise ValueError(f"'{word:.80}' is unknown{suggest(word, choices)}")

    return scalar(choose, Literal[*choices])


def _collective(word: str) -> str:
    try:
        return Collective.parse(word).value
    except InputError as error:
        raise SpecError(str(error)) from None


CollectiveName = Annotated[str, scalar(_collective, Collective)]
Size = Annotated[int, scalar(parse_size)]
