"""What a version descends from.

A version descends from its parent, if it is a new threshold or a bridge, and from its components,
if it is a combination. An imported version names its relatives only by digest, so it descends from
whichever versions in this store have those digests.

In each function, `versions` holds the store's versions by reference.
"""

from collections.abc import Callable, Collection, Mapping

from concord_registry.ledger.versions import Version


def ancestors(
    version: Version,
    versions: Mapping[str, Version],
    named_digests: Callable[[Version], Collection[str]] | None = None,
) -> list[Version]:
    """Give every version that this one descends from, each once and the nearest first.

    The ledger knows an imported version's own digest and its components'. Its parent is named only
    in its signature: a caller that can read signatures supplies such digests in `named_digests`.
    """
    found = [version]
    for member in found:
        relatives = [*parents(member, versions)[:1], *_own_components(member, versions)]
        if is_imported(member):
            digests = {member.digest, *(named_digests(member) if named_digests else ())}
            relatives += _with_digests(digests, versions)
        for relative in relatives:
            if all(relative.ref != known.ref for known in found):
                found.append(relative)
    return found[1:]


def parents(version: Version, versions: Mapping[str, Version]) -> list[Version]:
    """Give the version's parent, that one's parent, and so on."""
    found = []
    while version.parent:
        version = versions[version.parent]
        found.append(version)
    return found


def components(version: Version, versions: Mapping[str, Version]) -> list[Version]:
    """Give the versions that a combination embeds, at any depth. A child embeds its parent's."""
    line = [version, *parents(version, versions)]
    return [part for member in line for part in _own_components(member, versions)]


def is_imported(version: Version) -> bool:
    """Whether the version was made in another store, so that this one has none of its samples."""
    return not (version.parent or version.registration.data.samples)


def _own_components(version: Version, versions: Mapping[str, Version]) -> list[Version]:
    digests = {digest for entry in version.imports for digest in entry.data.components}
    return [versions[ref] for ref in version.embeds] + _with_digests(digests, versions)


def _with_digests(digests: Collection[str], versions: Mapping[str, Version]) -> list[Version]:
    if not digests:
        return []
    return [version for version in versions.values() if version.digest in digests]
