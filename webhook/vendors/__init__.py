"""One module a vendor."""

from importlib import import_module

from webhook.model.catalogue import Vendor

VENDORS: list[Vendor] = [import_module(f"{__name__}.{name}").VENDOR for name in ("ascend", "amd")]
