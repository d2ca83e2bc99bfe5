"""What a job is given to run with: its own invocation, its array's, and its parents' outputs."""

from msgspec import msgpack, structs

from peergrid.peers.live.requests import job_name
from peergrid.peers.live.site.store import INVOCATION, Store
from .file_transfer import Invocation, Output, PackedFile, side_by_side

MAX_INHERITED_BYTES = 256_000_000  # in small files, which travel together


def invocation_for(store: Store, job: int, names: list[str]) -> Invocation | None:
    """A runner has what the job's home put together here."""
    if not (payload := store.payload(job, INVOCATION)):
        return None
    invocation = msgpack.decode(payload[3], type=Invocation)
    if invocation.array is not None:
        own = invocation.environment
        invocation = msgpack.decode(store.shared_by(invocation.array), type=Invocation)
        invocation.environment |= own
    if not invocation.has_parents or invocation.directory is not None:
        return invocation
    parents = [parent for one in store.tickets([job]) for parent in one.parents]
    outputs: dict[str, list[PackedFile]] = {}
    room = MAX_INHERITED_BYTES
    for parent in store.tickets(parents):
        name = job_name(names, parent.job.id)
        if not (payload := store.payload(parent.job.id, parent.attempt)):
            return structs.replace(invocation, problem=f"the outputs of {name} were purged")
        outputs[name] = msgpack.decode(payload[3], type=Output).outputs
        if (room := room - sum(len(file.content or b"") for file in outputs[name])) < 0:
            limit = f"{MAX_INHERITED_BYTES // 10**6} MB"
            problem = f"the jobs before it made over {limit} of small files: use --chdir"
            return structs.replace(invocation, problem=problem)
    own_names = {file.name for file in invocation.inputs}
    inherited = [file for file in side_by_side(outputs) if file.name not in own_names]
    return structs.replace(invocation, inputs=[*inherited, *invocation.inputs])
