"""`cardgate demo`"""

import click


@click.command()
def command() -> None:
    """See the gate at work on sample agents, good and bad.

    Everything runs on this machine, in a temporary folder. Exits 1 if an outcome is not the
    expected one.
    """
    import os
    import signal
    from http.client import HTTPException

    from cardgate.demo.report import Report
    from cardgate.demo.scenes import SCENES
    from cardgate.demo.tour import tour
    from cardgate.proxy.settings import SetupError

    # Settings meant for the user's own proxy, such as its audit log, must not reach the demo's.
    for name in [name for name in os.environ if name.startswith("CARDGATE_")]:
        del os.environ[name]
    # Unwind as on Ctrl-C, so that the proxy and the folder go too.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)

    report = Report()
    report.opening(len(SCENES))
    try:
        visits = tour(SCENES)
    except (OSError, HTTPException, SetupError) as error:
        raise click.ClickException(f"the demo could not run: {error}") from None
    report.visits(visits)
    if surprises := [visit.scene.host for visit in visits if not visit.as_expected]:
        raise click.ClickException(f"unexpected outcome for {', '.join(surprises)}")
    report.closing(visits)
