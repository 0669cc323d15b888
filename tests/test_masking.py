"""Labelled secrets stay out of recordings, and source lines have a form that holds no text at all."""

import pytest

from tracetui.collector.source_code import Sources
from tracetui_probes.masking import mask_command, mask_credentials, mask_values

NAMES = "WANDB_KEY MYSQL_PWD db-pass accessToken wandb.key PGPASSWORD AWS_SECRET_ACCESS_KEY clientSecret apikey APIKey"
ORDINARY_NAMES = "tokenizer max_tokens group_key instance_key pad_token ordering_token author bypass keyword path"


def recorded(source):
    """The masked and the harmless form of a whole file."""
    events = []
    sources = Sources(events.append, ".")
    sources.add_cell("cell", source)
    frames = [sources.frame("cell", line, "f") for line in range(1, source.count("\n") + 2)]
    masked = {number: text for event in events for number, text in event.lines.items()}
    harmless = {number: text for event in events for number, text in event.harmless.items()}
    for frame in frames:
        assert (frame.text, frame.harmless) == tuple(form.get(frame.line, "").strip() for form in (masked, harmless))
    return "\n".join(masked.values()), "\n".join(harmless.values())


def labelled(name):
    return [
        f"{name}=S3",
        f"run --{name} S3 --next",
        f"run --{name}='two S3'",
        f"{name}: two S3",
        f'{{"{name}": "two S3"}}',
        f"Command '['train', '--{name}', 'two S3']' returned non-zero exit status 1.",
        f"Command '['env', '{name}=two S3']' timed out",
    ]


@pytest.mark.parametrize("name", NAMES.split())
def test_a_secret_is_masked_under_each_name_in_each_form(name):
    assert [text for text in labelled(name) if "S3" in mask_credentials(text)] == []
    for command in [f"--{name}", "-S3"], [f"--{name}=a S3"], [f"+{name}=a,S3"], ["sh", "-c", f"{name}=S3 train"]:
        assert "S3" not in " ".join(mask_command(command))


@pytest.mark.parametrize("name", ORDINARY_NAMES.split())
def test_ordinary_names_keep_their_values(name):
    assert list(map(mask_credentials, labelled(name))) == labelled(name)
    assert mask_command([f"--{name}", "S3", f"{name}=S3"]) == [f"--{name}", "S3", f"{name}=S3"]


@pytest.mark.parametrize(
    "text",
    [
        "RuntimeError: Authorization: Token S3",
        "{'Proxy-Authorization': 'Digest a, S3'}",
        "curl -H 'X-Api-Key: S3' -u me:S3 http://a:S3@b/c?sig=S3&key=S3",
        "sent Cookie: a=S3; b=S3",
        "refused Bearer S3S3S3S3S3",
        "-----BEGIN RSA PRIVATE KEY----- S3S3S3S3S3S3S3S3S3 S3== -----END RSA PRIVATE KEY-----",
    ],
)
def test_headers_urls_and_keys_are_masked(text):
    assert "S3" not in mask_credentials(text)


@pytest.mark.parametrize(
    "text, expected",
    [
        ("shape [2,5] got tf.Tensor([1.5 2.5], shape=(2,)) [0.25 3.0]", "shape [2,5] got … shape=(2,)) […]"),
        ("Label values: 7770 7771 7772", "Label values: …"),
        ("to be true. Summarized data: b'a', b'b'", "to be true. Summarized data: …"),
        ("assertion failed: [a b] [c]\n\t [[{{node Assert}}]]", "assertion failed: …\n\t [[{{node Assert}}]]"),
        ("no row [b'it\\'s' b\"a\"] here", "no row [… …] here"),
    ],
)
def test_values_are_cut_and_shapes_stay(text, expected):
    assert mask_values(text) == expected


@pytest.mark.parametrize("unit", ["[", "a", "key", "--key ", "token='", "b'\\", "://", "1 ", "-1", " ", "pw: ", " -u "])
def test_long_repetitive_text_is_masked_at_all(unit):
    """A quadratic pattern would take hours."""
    assert mask_credentials(f"{unit * 200_000}\n key hf_{'a' * 20}").endswith("***")
    assert len(mask_values(unit * 200_000)) <= 20_000


@pytest.mark.parametrize(
    "source",
    [
        'wandb.login(key="S3")',
        'wandb.login(\n    key="S3",\n)',
        'os.environ.setdefault(\n    "HF_TOKEN",\n    "S3",\n)',
        'os.environ["WANDB_KEY"] = \\\n    "S3"',
        "password: str = 'S3'",
        'password = (\n    "S3"\n    "S3"\n)',
        'connect(\n    dbPass=f"""\n    S3{1}\n"""\n)',
        'headers = {\n    "Authorization":\n        "S3",\n}',
        'run([\n    "--api-key",\n    "S3",\n])',
        'def connect(\n    token=(\n"S3")): pass',
        'config = """\npassword: S3\nsecret: |\n  S3\n\n  S3\n"""',
        'pem = """-----BEGIN PRIVATE KEY-----\nS3\nS3\n-----END PRIVATE KEY-----"""',
        "connect()  # password: S3",
        'url = "https://store/blob?sig=S3"',
        "    upload --api-key S3\n!login('S3')",
    ],
)
def test_secrets_in_source_are_masked(source):
    assert "S3" not in recorded(source)[0]


def test_ordinary_source_is_recorded_as_it_is():
    source = '''token = reduce(os.environ["HF_TOKEN"])
rows = sorted(rows, key=lambda row: row["name"])  # by name
all_reduce(x, group_key=1, instance_key=2, merge_op="Add")
load("bert", max_tokens=512, tokenizer="fast")
config = """
secret:
rate: 0.1
"""'''
    assert recorded(source)[0] == source


@pytest.mark.parametrize(
    "source, expected",
    [
        ('open("a#b", mode)  # it\'s S3', 'open("…", mode)'),
        ('x = f"{y!r:>{z}} S3" + rb\'S3\' + ""', 'x = f"…" + rb\'…\' + ""'),
        ('x = """S3\nstep(S3)\n\nS3""" + y', 'x = """…\n…\n\n…""" + y'),
        ("x = 'S3\\\nS3'", "x = '…\n…'"),
        ('é = "é" + \\\n  "S3"', 'é = "…" + \\\n  "…"'),
        ("pin, rate, n = 12345678, 0.0000001, 50_000", "pin, rate, n = …, 0.0000001, 50_000"),
        (f'x = "{"S3" * 400}"', 'x = "…'),
        ("x = 1  # a\r'S3'", "x = 1\n'…'"),
        ("%env A=S3\nstep()", "\n"),
    ],
)
def test_the_harmless_form_of_source_keeps_only_code(source, expected):
    assert recorded(source)[1] == expected
