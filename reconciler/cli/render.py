from reconciler.cli import groups, options


def render(*, where: groups.Where, output: options.ManifestOutput = options.ManifestFormat.YAML) -> None:
    """Print the manifests in the order of applying, with no cluster.

    What depends on live facts is left out, with a note. This is the one command that prints Secrets.

    \b
    Examples:
      reconciler render
      reconciler render --target staging -o json
    """
    from reconciler.cli.output import print_lines, print_manifests, reporting
    from reconciler.engine.project import load
    from reconciler.engine.resolve import resolve_offline
    from reconciler.report.wording import printable

    with reporting(output), where.open() as source:
        wanted = resolve_offline(load(source.read(), where.target))
    print_manifests(
        [wanted.objects[each].manifest for level in wanted.order.levels for each in level], output
    )
    notes = (note for note in wanted.resolution.notes if not note.standing)
    print_lines((printable(f"note: {note.spec}: {note.text}") for note in notes), err=True)
