"""The models that cells name or that are loaded, from what the process already knows."""

from dataclasses import dataclass

from colony.admin import Admin, ColonyHealth
from colony.llm import metrics
from colony.llm.capacity.budget import KnownPlan
from colony.llm.capacity.combined_usage import PlacedModel, shares
from colony.llm.spec import Footprint, ModelSpec
from colony.page.builtin.masking import Mask
from colony.page.values import Badge


@dataclass(frozen=True)
class ListedModel:
    spec: ModelSpec
    cells: list[str]
    """The paths of the cells that name it. Cells in trouble come first."""
    in_trouble: int
    badge: Badge
    endpoint: str | None
    """The URL, with secrets hidden."""
    placed: PlacedModel | None
    share: Footprint | None
    """Its planned memory. Memory that several models share is counted for only one of them."""
    cache: metrics.MeteredBackend | None
    """Set while it is loaded and has lanes of its own."""

    @property
    def title(self) -> str:
        return self.spec.name.rpartition("/")[2] or self.spec.name


def list_models(admin: Admin, plan: KnownPlan, health: ColonyHealth | None) -> list[ListedModel]:
    named, opened = admin.named_models(), {x.spec for x in metrics.open_models()}
    caches = {x.spec: x for x in metrics.loaded()}
    specs = sorted({*named, *opened, *plan.loading}, key=repr)
    placed = [plan.placed[x] for x in specs if x in plan.placed]
    sizes = {model.spec: size for model, size in zip(placed, shares(placed), strict=True)}
    found, troubled = [], {x.path for x in health.troubled} if health else set()
    for spec in specs:
        nodes, endpoint = named.get(spec, []), spec.endpoint
        if endpoint:
            for node in nodes:
                endpoint = admin.door.scrubbed(node, endpoint)
            badge, endpoint = Badge("endpoint"), Mask().text(endpoint)
        elif spec in opened:
            badge = Badge("loaded", "good")
        else:
            badge = Badge("loading" if spec in plan.loading else "not loaded")
        cells = sorted(admin.graph.by_id[x].path for x in nodes if x in admin.graph.by_id)
        cells.sort(key=lambda path: path not in troubled)
        memory = plan.placed.get(spec), sizes.get(spec), caches.get(spec)
        found.append(ListedModel(spec, cells, len(troubled.intersection(cells)), badge, endpoint, *memory))
    return found
