"""Names with characters that are special in HTML, mathtext, file paths or spreadsheet formulas."""

SPECIAL_GENE_IDS = [
    "<script>",
    "=1+1",
    "$x$",
    "../a",
    "</script><img src=x onerror=alert(1)>",
    r"$\no$",
]
SPECIAL_SAMPLE_NAMES = ["<script>alert(1)</script>", "=1+1", "$x$", "../a"]
SPECIAL_CONDITION = r"_<i>$\no$/.."
