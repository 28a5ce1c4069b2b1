"""Tags group releases, as `team/finance` does. They never lower a cost."""

from functools import lru_cache

from dptui.values import fields
from dptui.values.fields import Field, normalize_name

MAX_TAGS = 100


class Tags(tuple[str, ...]):
    """A tuple of tags, whose string form is comma-separated."""

    __slots__ = ()

    def __str__(self) -> str:
        return ", ".join(self)

    def has_tag(self, tag: str) -> bool:
        """Return whether it contains `tag` or a descendant of it, as `team/a/x` is of `team/a`."""
        prefix = split_tag_path(tag)
        return any(split_tag_path(candidate)[: len(prefix)] == prefix for candidate in self)

    def get_family_tags(self, family: str) -> list[str]:
        """Return the tags under `family`, each truncated to one level below it."""
        depth = len(split_tag_path(family)) + 1
        truncated = (
            "/".join(tag.split("/")[:depth]) for tag in self if Tags([tag]).has_tag(family)
        )
        return list(dict.fromkeys(truncated))


NO_TAGS = Tags()


@lru_cache(maxsize=4096)
def split_tag_path(tag: str) -> tuple[str, ...]:
    """Return the normalized components of `tag`. The first is the tag's family."""
    return tuple(map(normalize_name, tag.split("/")))


def parse_tag(value: object) -> str:
    names = [name.strip() for name in fields.parse_text(value).strip("/").split("/")]
    if not all(map(normalize_name, names)) or any("," in name for name in names):
        raise ValueError(f'"{value}" is not one tag; write it like "team/finance"')
    return "/".join(names)


def parse_tags(value: object) -> Tags:
    """Parse a list or comma-separated text into unique tags."""
    items = value if isinstance(value, list | tuple) else [value]
    texts = [text for item in items for text in fields.parse_text(item).split(",") if text.strip()]
    if len(texts) > MAX_TAGS:
        raise ValueError(f"a release has at most {MAX_TAGS} tags")
    unique: dict[tuple[str, ...], str] = {}
    for tag in map(parse_tag, texts):
        unique.setdefault(split_tag_path(tag), tag)
    return Tags(unique.values())


TAGS_FIELD = Field(
    "tags",
    "Tags",
    parse_tags,
    "Groups that it belongs to, for subtotals and limits. Tags never lower a cost.",
    "like team/finance, dataset/claims",
)
