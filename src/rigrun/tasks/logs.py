"""`logs.upload`."""

from pathlib import Path
from typing import Annotated

from rigrun.base import console
from rigrun.base.errors import UsageError
from rigrun.config.upload import Upload
from rigrun.config.values import Duration, Record, about
from rigrun.tasks.define import task


class UploadFlags(Record, frozen=True):
    """The command line of `logs.upload`."""

    dir: Annotated[str, about("The folder whose files are uploaded.")]
    to: Annotated[str, about("A folder, or s3://, gs:// or az://BUCKET/PREFIX.", "URL")] = ""
    endpoint: Annotated[
        str, about("The address of a store that is not the vendor's own.", "URL")
    ] = ""
    link: Annotated[str, about("What the printed links start with.", "URL")] = ""
    exclude: Annotated[str, about("Globs to leave out, with commas between.", "GLOBS")] = ""
    machine_credentials: Annotated[bool, about("Use the cloud machine's own identity.")] = False
    timeout: Annotated[Duration, about("When to give up (30m).")] = Duration("30m")
    dry_run: Annotated[bool, about("List the files, and upload nothing.")] = False


@task(UploadFlags, positional=["dir"])
def upload(flags: UploadFlags) -> None:
    """Upload a folder, and print a link for each file: logs.upload DIR --to URL."""
    from rigrun.ci import trigger
    from rigrun.pipeline import placeholders
    from rigrun.upload import stores
    from rigrun.upload.transfer import gather, send

    if not flags.to:
        raise UsageError("say where the files go, with --to")
    if not Path(flags.dir).is_dir():
        raise UsageError(f"{flags.dir} is not a folder")
    values = placeholders.of_trigger(trigger.read(Path.cwd()))
    to, link = (placeholders.fill_address(address, values) for address in (flags.to, flags.link))
    exclude = tuple(map(str.strip, flags.exclude.split(",")))
    target = Upload(
        to, flags.endpoint, link, exclude, machine_credentials=flags.machine_credentials
    )
    stores.validate(target)
    if (folder := stores.folder_of(target)) and folder.resolve() == Path(flags.dir).resolve():
        raise UsageError(f"{flags.dir} cannot be uploaded to itself; choose another --to")
    found = gather(Path(flags.dir), target)
    if flags.dry_run:
        console.say("\n".join([*found, f"would go to {to}"]))
    else:
        send(found, target, flags.timeout)
