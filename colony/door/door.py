"""The door: takes one submission at a time, plans it, commits or refuses it, and logs the result."""

import hashlib
import logging
import os
import re
from collections.abc import Callable, Collection, Iterable
from functools import partial

import anyio
import msgspec

from colony import paths
from colony.cell import Cell
from colony.codec import decoder, encode, is_same
from colony.door.catalog import catalog_of
from colony.door.cell_types import CellTypes, params_of
from colony.door.commit import commit, touched_cells, unedited_overlay
from colony.door.describe_changes import describe
from colony.door.draft import GraphChanges
from colony.door.error_codes import Code, DoorRefusal, fault, refuse
from colony.door.loader import Loader
from colony.door.model_checks import model_faults, specs_of
from colony.door.parsing import parse
from colony.door.plan import DoorState, MutationPlan
from colony.door.plan_digest import effect_digest, guarded_digest, refuse_if_stale, touched_paths
from colony.door.planner import check_base, is_manifest, make_plan, plan_document
from colony.door.revert import plan_inverse
from colony.door.root_document import RootDocument, plan_root
from colony.door.secrets import scrub_secrets
from colony.door.substitution import escaped
from colony.door.template_files import shipped
from colony.door.template_registry import TemplateRegistry
from colony.door.templates import read_template
from colony.graph import Node
from colony.ledger.batch import storable
from colony.ledger.boot_snapshot import BootSnapshot
from colony.ledger.key_sample import sample_keys
from colony.ledger.views import MutationRecord
from colony.llm import ModelSpec
from colony.llm.model_files import find
from colony.receipts import Catalog, Fault, Preview, Proposal, Receipt, accepted
from colony.runtime.directory import LiveCell
from colony.runtime.runtime import Runtime
from colony.runtime.tuning import models_of

edits = logging.getLogger("colony.edits")

OPERATOR = "operator"
_MAX_LOGGED_BYTES = 64 << 10
_TUNE_CHECK_SECONDS = 45
"""Less than the 60 s that argus waits for the reply."""


class Door:
    def __init__(self, runtime: Runtime, stored: BootSnapshot, types: CellTypes) -> None:
        self._runtime = runtime
        self._lock = anyio.Lock()
        self._last_mutation = stored.last_mutation
        self._last_checked: set[ModelSpec] = set()
        """The models that were last checked together."""
        self._last_approved: tuple[set[ModelSpec], set[ModelSpec]] | None = None
        """The models last approved for a `Tune`, and those then in use. Sender and target both check."""
        self._last_root = root if isinstance(root := stored.meta.get("root"), bytes) else None
        self._cells = runtime.directory.cells
        registered = (read_template(msgspec.json.decode(files), name) for name, _, files in stored.templates)
        self.state = DoorState(
            stored.graph,
            runtime.reader.removed_nodes,
            TemplateRegistry(
                types,
                (msgspec.structs.replace(x, place="") for x in registered),
                TemplateRegistry(types, shipped()),
            ),
            int(stored.meta.get("revision", 0)),
            stored.last_node,
            os.environ,
            self._state_of,
            runtime.reader.has_data,
            runtime.settings.why_unusable,
            lambda node: ((x, runtime.reader.state((node, x))) for x in sample_keys(runtime.database, node)),
        )
        self.loader = Loader(runtime, self.state, self._rename)

    def _rename(self, nodes: list[Node]) -> None:
        """Give nodes their types' current names. The cells are dormant, so there is no turn to wait for."""
        plan, current = MutationPlan(self.state), self.state.registry.types.current
        for node in nodes:
            plan.draft.put(msgspec.structs.replace(node, type=current(node.type)))
        commit(self._runtime, plan, changes := plan.changes())
        source = _json({"renamed": {node.type: current(node.type) for node in nodes}})
        for change in self._log(source, "renamed_from", plan, changes, (), dry_run=False).changes:
            edits.info("%s", change)

    def _state_of(self, node: int) -> bytes | None:
        state = (live := self._cells.get(node)) and live.own.state
        return state.stored if state else self._runtime.reader.state((node, ""))

    async def apply(
        self, source: bytes | DoorRefusal, *, toml: bool = False, dry_run: bool = False
    ) -> Receipt:
        """Apply a document. `source` is a refusal if the submission could not be encoded as one."""
        if isinstance(source, DoorRefusal):
            return await self._submit(b"", OPERATOR, partial(_raise, source.faults), dry_run=dry_run)
        return await self._submit(source, OPERATOR, partial(_plan_source, source, toml), dry_run=dry_run)

    async def revert(self, number: int, *, dry_run: bool = False) -> Receipt:
        logged: list[bytes | None] = []
        if 0 < number <= self._last_mutation and not self._runtime.stopping:
            logged = await self._runtime.reader.changes_of(number)

        def fill(plan: MutationPlan) -> None:
            if not logged or logged[0] is None:
                why = "was rejected, and changed nothing" if logged else "is not in the log"
                raise refuse(Code.MATCH_NO_HIT, "", f"mutation {number} {why}")
            plan_inverse(plan, number, decoder(GraphChanges)(logged[0]))

        return await self._submit(b'{"revert": %d}' % number, OPERATOR, fill, dry_run=dry_run)

    async def apply_root(self, root: RootDocument) -> Receipt | None:
        """Apply the difference from the last root document. If there is none, log nothing and return None."""
        async with self._lock:
            plan = self._plan(partial(plan_root, root=root, last=self._last_root, ctx={}))
            if not plan.faults.found and plan.root == self._last_root:
                return None
            is_edit = self._last_root is not None
            receipt = await self._commit_or_refuse(root.text.encode(), "root document", plan)
        for change in receipt.changes if is_edit else ():
            edits.info("the root document was edited: %s", change)
        await self._runtime.committer.flush()
        return accepted(receipt)

    async def spawn(self, path: str, cell: Cell) -> LiveCell:
        runtime, name = self._runtime, escaped(path.removeprefix("/"))
        path, kind, params = (
            paths.join(paths.ROOT, path),
            self.state.registry.types.learn(type(cell)),
            params_of(cell),
        )
        async with self._lock:
            node = runtime.graph.node(path)
            if node and self.state.registry.types.current(node.type) == kind:
                entry = {"match": {"name": name}, "with": {"template": kind, "params": params}}
                source = _json({"diff": {"replace_nodes": [entry]}})
            else:
                source = _json(
                    {"diff": {"add_nodes": [{"name": name, "template": kind, "override_params": params}]}}
                )
            receipt = None
            if (
                runtime.stopping
                or not node
                or not is_same((node.type, node.params), (kind, params))
                or not self._is_running_or_starts(node)
            ):
                receipt = await self._commit_or_refuse(
                    source, OPERATOR, self._plan(partial(_plan_source, source, False))
                )
            self.loader.start_type(kind, except_path=path)
            node = runtime.graph.node(path)
        if receipt:
            await self._flush(receipt)
            accepted(receipt)
        assert node is not None
        return self._cells[node.id]

    def _is_running_or_starts(self, node: Node) -> bool:
        return self._cells[node.id].cell is not None or not self.loader.start(node)

    async def propose(self, proposal: Proposal, sender: str) -> Receipt:
        """Apply a cell's proposal. Nothing awaits after the commit, so it is stored with the calling turn."""

        def fill(plan: MutationPlan) -> None:
            if proposal.refusal:
                raise DoorRefusal(*proposal.refusal)
            if proposal.base is not None:
                check_base(plan, proposal.base, "")
            _plan_source(source, False, plan)

        source = proposal.manifest.encode()
        async with self._lock:
            plan = self._plan(fill, guarded=True)
            refuse_if_stale(plan, proposal)
            return await self._commit_or_refuse(source, proposal.requester or sender, plan)

    async def preview(self, manifest: str) -> Preview:
        source = manifest.encode(errors="surrogatepass")
        async with self._lock:
            plan = self._plan(partial(_plan_source, source, False), guarded=True)
            receipt = await self._commit_or_refuse(source, "", plan, dry_run=True)
            digests = effect_digest(plan), guarded_digest(self.state.graph)
        return Preview(receipt, touched_paths(plan), tuple(plan.authors), *digests)

    def catalog(self) -> Catalog:
        return catalog_of(self.state)

    def models(self) -> list[ModelSpec]:
        return list(dict.fromkeys(spec for x in list(self._cells.values()) for spec in x.models()))

    async def why_models_refused(self, live: LiveCell, asked: Collection[ModelSpec]) -> str | None:
        """Check the models that a `Tune` would give a cell. A refusal begins with its code.

        The caller must apply the `Tune` without awaiting first, or a mutation might take the same memory.
        """
        settings = self._runtime.settings
        why = (
            f"{Code.INVALID_PARAMS}: the models could not be checked within {_TUNE_CHECK_SECONDS} s; "
            "try again, or download them first"
        )
        if cause := next(filter(None, map(settings.why_unusable, asked)), None):
            return self.scrubbed(live.id, f"{Code.INVALID_PARAMS}: {cause}")
        with anyio.move_on_after(_TUNE_CHECK_SECONDS):
            async with self._lock:
                staying = self.models()
                if set(asked) <= set(staying) or self._last_approved == (set(asked), set(staying)):
                    return None
                if not (faults := model_faults(await settings.why_refused(asked, staying))):
                    self._last_approved = set(asked), set(staying)
                    return None
                why = f"{faults[0]['code']}: {faults[0]['message']}"
        return self.scrubbed(live.id, why)

    async def model_warnings(self) -> list[str]:
        """Return why stored cells' models would not load. No header is downloaded, to keep a boot quick."""
        settings, specs = self._runtime.settings, self.models()
        causes = [*filter(None, map(settings.why_unusable, specs))]
        on_disk = {spec for spec in specs if spec.endpoint is None and find(spec.name)}
        if on_disk - self._last_checked and (refusal := await settings.why_refused(on_disk, ())):
            causes.append(str(refusal))
        return [f"calls of a model may fail: {cause}" for cause in dict.fromkeys(causes)]

    def scrubbed(self, node: int, text: str) -> str:
        """Redact the values of the variables in a cell's params from a text, except short values."""
        found = self._runtime.graph.by_id.get(node)
        return scrub_secrets(text, found.params if found else {}, self.state.environ)

    async def _submit(
        self, source: bytes, requester: str, fill: Callable[[MutationPlan], None], *, dry_run: bool
    ) -> Receipt:
        self._runtime.disk.refuse_if_full()
        async with self._lock:
            receipt = await self._commit_or_refuse(source, requester, self._plan(fill), dry_run=dry_run)
        await self._flush(receipt)
        return receipt

    async def _flush(self, receipt: Receipt) -> None:
        if receipt.id is not None:
            await self._runtime.committer.flush()

    def _plan(self, fill: Callable[[MutationPlan], None], *, guarded: bool = False) -> MutationPlan:
        return make_plan(
            self.state, partial(_raise, [_DRAINING]) if self._runtime.stopping else fill, guarded
        )

    async def _commit_or_refuse(
        self, source: bytes, requester: str, plan: MutationPlan, *, dry_run: bool = False
    ) -> Receipt:
        runtime, faults = self._runtime, plan.faults.ranked() or await self._model_faults(plan)
        changes = plan.changes()
        if not faults and not dry_run:
            with runtime.scheduler.pausing(touched := touched_cells(runtime, plan, changes)):
                stuck = await runtime.scheduler.end_turns(touched)
                faults = (_DRAINING,) if runtime.stopping else tuple(map(_timeout_fault, stuck[:10]))
                if not faults:
                    commit(runtime, plan, changes)
                    self._last_root = plan.root or self._last_root
        return self._log(source, requester, plan, changes, faults, dry_run=dry_run)

    def _log(
        self,
        source: bytes,
        requester: str,
        plan: MutationPlan,
        changes: GraphChanges,
        faults: tuple[Fault, ...],
        *,
        dry_run: bool,
    ) -> Receipt:
        runtime = self._runtime
        logged = not dry_run and not runtime.committer.closing
        self._last_mutation += logged
        failed = re.match(r"manifest\[(\d+)", faults[0]["place"]) if faults else None
        receipt = Receipt(
            self._last_mutation if logged else None,
            "rejected" if faults else "committed",
            self.state.revision,
            hashlib.sha256(source).hexdigest(),
            faults,
            () if faults else (*describe(changes), *plan.notes),
            plan.is_manifest,
            int(failed[1]) if failed else plan.failed_at,
        )
        if logged:
            body = source[:_MAX_LOGGED_BYTES].decode(errors="replace")
            head = self._last_mutation, runtime.clock(), storable(requester), receipt.digest, receipt.outcome
            record = MutationRecord(
                *head, receipt.revision, receipt.error_code, [dict(x) for x in faults], body
            )
            runtime.committer.edit().log_mutation(record, None if faults else encode(changes))
        return receipt

    async def _model_faults(self, plan: MutationPlan) -> tuple[Fault, ...]:
        asked, staying = specs_of(plan.cells.values()), list[ModelSpec]()
        for number, cell in plan.cells.items():
            if (live := self._cells.get(number)) and live.overlay:
                tuned = models_of(cell, unedited_overlay(plan, live))
                # A tuned model that the plan keeps still needs memory, but a missing file is not a fault.
                had = live.models() if live.cell else tuned
                asked += (spec for spec in tuned if spec not in had)
                staying += (spec for spec in tuned if spec in had and spec not in asked)
        if not asked or set(asked) <= set(self.models()):
            return ()
        for number, live in self._cells.items():
            is_leaving = number in plan.draft.retired or number in plan.cells
            staying += live.kept_models if is_leaving else live.models()
        self._last_checked = {*asked, *staying}
        return model_faults(await self._runtime.settings.why_refused(asked, staying))


_DRAINING = fault(Code.SHUTDOWN_DRAINING, "", "the colony is stopping; submit this again when it has")


def _plan_source(source: bytes, toml: bool, plan: MutationPlan) -> None:
    document = parse(source, "", toml=toml)
    plan.is_manifest = is_manifest(document)
    plan_document(plan, document)


def _raise(faults: Iterable[Fault], _: MutationPlan) -> None:
    raise DoorRefusal(*faults)


def _timeout_fault(running: LiveCell) -> Fault:
    return fault(Code.TERM_TIMEOUT, "", f"{running.path} did not end its turn, even when that was cancelled")


def _json(value: object) -> bytes:
    return msgspec.json.encode(value)
