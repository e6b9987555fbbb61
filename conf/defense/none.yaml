_target_: fpzoo_bench.models.defenses.Defense
name: none
