"""The `soromox` command. JAX is imported only once a subcommand runs, so that help is quick."""

import sys
import warnings
from collections.abc import Sequence
from typing import Any, NoReturn

import click

__all__ = ["main"]

USERS_ERRORS = (
    ImportError,
    LookupError,
    MemoryError,
    OSError,
    RuntimeError,
    TypeError,
    ValueError,
)
_POSITIVE = click.FloatRange(min=0, min_open=True)
_FILE = click.Path(dir_okay=False)
_TIME_UNIT = click.option(
    "--time-unit", help="Of the table's times, if it states none. By default s."
)


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    """Exits with 0, with 2 after a mistake in the arguments, or with 1 after any other."""
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: say("Warning", message)
        try:
            sys.exit(soromox.main(arguments, "soromox", standalone_mode=False) or 0)
        except click.exceptions.NoArgsIsHelpError as error:
            click.echo(error.format_message())
            sys.exit(0)
        except click.ClickException as error:
            say("Error", error.format_message())
            sys.exit(error.exit_code)
        except click.Abort:
            sys.exit(130)
        except USERS_ERRORS as error:
            say("Error", error)
            sys.exit(1)


def say(kind: str, message: Any) -> None:
    """One line on the standard error."""
    click.echo(f"{kind}: {one_line(message)}", err=True)


def one_line(message: Any) -> str:
    if isinstance(message, OSError) and message.filename:
        message = f"{message.strerror}: '{message.filename}'."
    return printable(" ".join(str(message).split()))


def printable(text: str) -> str:
    """Without the characters by which a name from a file could steer the terminal."""
    return "".join(c if c.isprintable() else "?" for c in text)


@click.group(context_settings=dict(help_option_names=["-h", "--help"]))
@click.version_option(package_name="faster-soromox")
def soromox() -> None:
    """Describe a soft robot in a text file, look at it, simulate it, fit it and export it.

    ROBOT is a robot's file, or the name of a preset such as tendon_arm, tentacle or umarm.
    """


@soromox.command()
@click.argument("path", metavar="NAME.toml", type=_FILE)
@click.option("--from", "preset", metavar="PRESET", help="Start from a preset, or another file.")
def new(path: str, preset: str | None) -> None:
    """Write a commented robot file to start from."""
    from soromox._command._new import write_new

    write_new(path, preset)


@soromox.command()
@click.argument("robot")
def info(robot: str) -> None:
    """Show size, mass, inputs, sag, mesh error, frequencies and suspect units."""
    from soromox._command._info import report
    from soromox._command._robots import open_robot
    from soromox._files.interface import Reader

    model = open_robot(robot, reader := Reader())
    for line in report(model, reader.loads):
        click.echo(printable(line))


@soromox.command()
@click.argument("robot")
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--port", default=8080, show_default=True, help="If it is taken, the next one.")
@click.option("--browser/--no-browser", default=True, help="Whether to open the page.")
@click.option("--allow-origin", "origins", multiple=True, metavar="URL", help="Let in a proxy.")
@click.option(
    "--range",
    "ranges",
    multiple=True,
    metavar="[INPUT=]LOW,HIGH",
    help="The ends of all sliders, or of those named, as in u_0=0,8 or 'finger*=0,5 N'.",
)
def view(**options: Any) -> None:
    """Simulate live in the browser, and reload when the file changes."""
    from soromox._command._view import serve

    serve(**options)


@soromox.command()
@click.argument("robot")
@click.option("--input", "inputs", metavar="8,2,0|FILE.csv", help="Constant, or a table over time.")
@click.option("--time", type=_POSITIVE, help="Seconds. By default 3, or as long as the table.")
@_TIME_UNIT
@click.option("--every", type=_POSITIVE, default=0.01, show_default=True, help="Seconds a row.")
@click.option("--out", type=_FILE, metavar="RUN.csv", help="By default, the rows are printed.")
@click.option("--video", type=_FILE, metavar="RUN.mp4", help="Also a video, or a GIF.")
def simulate(**options: Any) -> None:
    """Simulate from rest, and write the motion as a table."""
    from soromox._command._simulate import run

    run(**options)


@soromox.command()
@click.argument("robot")
@click.argument("recordings", metavar="RECORDING...", nargs=-1, required=True, type=_FILE)
@click.option("--parameter", "parameters", multiple=True, metavar="NAME", help="Fit each entry.")
@click.option("--shared", multiple=True, metavar="NAME", help="Fit its entries together.")
@click.option("--out", required=True, type=_FILE, metavar="FITTED.toml", help="The fitted robot.")
@click.option("--plot", type=_FILE, metavar="FIT.png", help="By default, beside the robot.")
@click.option(
    "--marker",
    "markers",
    multiple=True,
    metavar="NAME=[PART:]S[,X,Y,Z]",
    help="A marker's arc length or 'tip', and its offset. A lone marker is at the tip by default.",
)
@click.option("--input", "inputs", metavar="8,2,0|A,B,C", help="Constant inputs, or their columns.")
@click.option("--unit", help="Of the positions, if the file states none. By default m.")
@click.option("--time-column", metavar="NAME", help="If it is not called t or time.")
@_TIME_UNIT
@click.option(
    "--start",
    type=click.Choice(["undeformed", "settled", "held"]),
    help="Let go from the undeformed shape, settled without input, or held by the first input. "
    "By default, whichever the first sample is like.",
)
@click.option("--poses", is_flag=True, help="Each row is a pose at rest.")
@click.option("--align", is_flag=True, help="Find the cameras' frame too.")
@click.option("--loss", type=click.Choice(["squared", "huber"]), default="squared")
def fit(**options: Any) -> None:
    """Fit parameters to motion capture, with a report and a plot."""
    if not options["parameters"] + options["shared"]:
        raise click.UsageError("Name what to fit, as in --parameter young_modulus.")
    from soromox._command._fit import run

    run(**options)


@soromox.command()
@click.argument("robot")
@click.option("--to", required=True, type=click.Choice(["c", "fmu"], case_sensitive=False))
@click.option("--out", required=True, metavar="PATH", help="A folder for C, or a file for an FMU.")
@click.option("--dt", type=_POSITIVE, default=0.001, show_default=True, help="Seconds a step.")
def export(robot: str, to: str, out: str, dt: float) -> None:
    """Write the model as C99, or as an FMU for Simulink."""
    from soromox._command._outputs import check_outputs
    from soromox._command._robots import open_robot
    from soromox._files.interface import Reader
    from soromox.export import to_c, to_fmu

    model = open_robot(robot, reader := Reader())
    check_outputs({"--out": out}, reader.paths)
    (to_c if to == "c" else to_fmu)(model, out, dt=dt, loads=reader.loads)
    click.echo(f"Wrote {out}, with steps of {dt:g} s.")
