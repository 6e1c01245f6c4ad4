"""Each module here defines one RULE, and needs no other mention."""

from importlib import import_module
from pkgutil import iter_modules

from webhook.admission.rule import Rule

RULES: dict[str, Rule] = {
    rule.name: rule
    for rule in (import_module(f"{__name__}.{module.name}").RULE for module in iter_modules(__path__))
}
