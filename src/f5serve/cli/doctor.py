"""`f5serve doctor`: what this host can run, and how to close each gap."""

import typer

app = typer.Typer()


@app.command()
def doctor() -> None:
    """Report the GPU, its driver, Triton and the engines, with what to do about each gap.

    Builds and downloads nothing. Exits with 1 if `f5serve serve` cannot start here.
    """
    from f5serve.cli.diagnosis import diagnose

    blocking = []
    for finding in diagnose():
        mark = "ok" if finding.ok else "NEEDED" if finding.needed else "absent"
        typer.echo(f"{finding.subject:<16}{mark:<8}{finding.detail}")
        if finding.needed and not finding.ok:
            blocking.append(finding.subject)
    if blocking:
        typer.echo(f"\nf5serve serve cannot start here. See above: {', '.join(blocking)}.")
        raise typer.Exit(1)
    typer.echo("\nf5serve serve can start here. `f5serve check` builds the engines and tests them on your model.")
