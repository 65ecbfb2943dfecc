import pytest

from podcourier.cloud.labels.spreadsheet import MAX_BYTES, read_spreadsheet
from podcourier.errors import UsageError

EDITS = {"shop-1": {"city": "Tromsø, øst", "tills": "02"}, "shop-2": {"city": "Mo i Rana", "tills": None}}
PLAIN = 'node,city,tills\nshop-1,"Tromsø, øst",02\nshop-2,Mo i Rana,\n'
SEMICOLONS = "node;city;tills\r\nshop-1;Tromsø, øst;02\r\nshop-2;Mo i Rana;\r\n"
SAVED = {
    "plain": PLAIN.encode(),
    "bom": SEMICOLONS.encode("utf-8-sig"),
    "windows": SEMICOLONS.encode("cp1252"),
    "unicode text": SEMICOLONS.replace(";", "\t").encode("utf-16"),
    "old mac": PLAIN.replace("\n", "\r").strip().encode(),
    "sep": f"sep=:\r\n{SEMICOLONS.replace(';', ':')}".encode(),
    "title": f"Sites, north, west;;\nNodes;;\nExported;2026-03-01;\n;;\n{SEMICOLONS};;\n\n".encode(),
    "title with a quote": f'Nodes,"as of May\n",\n{PLAIN}'.encode(),
    "typed": ' Node , city , tills\n SHOP-1 , "Tromsø, øst" , 02\n\nShop-2\xa0, Mo i Rana'.encode(),
    "moved": ";tills;city;NODE;\n;02;Tromsø, øst;shop-1;\n;;Mo i Rana;shop-2;".encode(),
    "site": PLAIN.replace("node", "Site").encode(),
    "total": f"{PLAIN}Total,,2\n,,\n".encode(),
    "joined": PLAIN.encode("utf-8-sig") * 2,
}


@pytest.mark.parametrize("way", SAVED)
def test_each_way_of_saving_reads_the_same(way):
    assert read_spreadsheet(SAVED[way], "sites.csv") == EDITS


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "line 1: There is no header"),
        ("shop-1,north\nshop-2,south", "line 1: There is no header"),
        ("Title\nnode,kind\n", "line 2: No row follows"),
        ("\nnode,shop type\na,b", "line 2: 'shop type' cannot be a label's key"),
        ("node,kind,kind\na,b,c", "line 1: Two columns are named kind"),
        ("node," + ",".join(f"k{n}" for n in range(65)), "line 1: There are 65 labels"),
        (
            'node,kind\na,"two\nlines"\n\nshop 2,x\n,y',
            "line 5: 'shop 2' cannot be .* line 6: The row names no",
        ),
        ("node,city\na,Oslo, east", "line 2: 'east' is in a column with no heading"),
        ("node,kind\na,x\nb,x\nA,y", "line 4: a has other labels on line 2"),
        (f"node,kind\na,{'ø' * 253}\nb,{'ø' * 254}", "csv, line 3: The value of kind has 254"),
        ('node,kind\na,"x\nb,y\n', "line 2: A quote is never closed"),
        (f"node,kind\na,{'x' * 200_000}", "line 2: .* far too long"),
        ("PK\x03\x04", "Save its sheet as CSV"),
        ("node,kind\na,b\0\0", "line 2: .* not text"),
    ],
    ids=lambda text: text[:30],
)
def test_a_bad_row_is_named(text, words):
    with pytest.raises(UsageError, match=words):
        read_spreadsheet(text.encode(), "sites.csv")


def test_a_file_over_the_limit_is_refused():
    with pytest.raises(UsageError, match="limit of 16 MiB"):
        read_spreadsheet(PLAIN.encode().ljust(MAX_BYTES + 1), "sites.csv")
