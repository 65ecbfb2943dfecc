"""The rules file: which workloads are expected or ignored at each site, when it is closed, and who is told."""

from podcourier.cloud.assess.rules.file import RulesFile
from podcourier.cloud.assess.rules.model import Rules, SiteRules
from podcourier.cloud.assess.rules.parsing import parse_rules

__all__ = ["Rules", "RulesFile", "SiteRules", "parse_rules"]
