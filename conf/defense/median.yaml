_target_: fpzoo_bench.models.defenses.Median
name: median
size: 3
