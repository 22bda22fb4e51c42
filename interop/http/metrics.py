"""Prints each sample that Prometheus' own parser finds: metrics.py ADDRESS."""

import sys
from urllib.request import urlopen

from prometheus_client.parser import text_string_to_metric_families

for family in text_string_to_metric_families(urlopen(f"http://{sys.argv[1]}/metrics").read().decode()):
    for sample in family.samples:
        print(family.type, sample.name, sample.labels, int(sample.value))
