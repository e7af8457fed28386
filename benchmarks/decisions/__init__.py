"""Everyday decisions whose best policy is known, as JAX envs. Each takes its sizes, prices and units from `draw`."""

from decisions.constrained import FewVouchers, ShortQueue, SmallVan
from decisions.control import LinearQuadratic, Tank
from decisions.deadlines import Auctions, PerishableStock, WildAuctions
from decisions.inventory import LostSales, LostSalesInHundreds, Suppliers
from decisions.long_horizons import Herd, JobSearch, Machine, Reservoir
from decisions.no_future import Clicks, Price, Vouchers
from decisions.rare_losses import Insurance, Queue
from decisions.task import ThroughGymnasium

TASKS = {
    "machine": Machine,
    "herd": Herd,
    "reservoir": Reservoir,
    "perishable": PerishableStock,
    "auctions": Auctions,
    "job_search": JobSearch,
    "clicks": Clicks,
    "price": Price,
    "suppliers": Suppliers,
    "lost_sales": LostSales,
    "lost_sales_hundreds": LostSalesInHundreds,
    "linear_quadratic": LinearQuadratic,
    "tank": Tank,
    "insurance": Insurance,
    "queue": Queue,
    "wild_auctions": WildAuctions,
    "vouchers": Vouchers,
}
CONSTRAINED = {"few_vouchers": FewVouchers, "small_van": SmallVan, "short_queue": ShortQueue}


def make(name, draw):
    """Return that draw of a task, as a JAX env."""
    return (TASKS | CONSTRAINED)[name](draw)


def make_for_gymnasium(name, draw):
    """Return that draw of a task, as a Gymnasium env."""
    return ThroughGymnasium(make(name, draw))
