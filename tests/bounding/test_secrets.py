"""What the masker takes for a secret, and what it leaves. Every secret here is made up."""

import json
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given
from hypothesis import strategies as st

from uncut.bounding.redaction import Masker
from uncut.errors import UsageError

FAKE = "EXAMPLE0" * 5
PEM_LINES = ["EXAMPLE0" * 8] * 6 + ["EXAMPLE=="]
BEGIN, END = (f"-----{word} RSA PRIVATE KEY-----" for word in ("BEGIN", "END"))
mask = Masker().mask_text

# «» stand around what must go.
SECRETS = [
    *(
        f"use «{prefix}{FAKE}» now"
        for prefix in ["sk-ant-api03-", "sk-proj-", "sk-", "sk_live_", "ghp_", "github_pat_"]
    ),
    *(f"(«{prefix}{FAKE}»)" for prefix in ["glpat-", "xoxb-", "hf_", "AIza", "npm_", "uncut_abc"]),
    "id «AKIAIOSFODNN7EXAMPLE».",
    f"«eyJ{FAKE}.eyJ{FAKE}.{FAKE}»",
    f"q=a%3D«sk-{FAKE}»",
    f"\x1b[32m«sk-{FAKE}»\x1b[0m",
    "postgres://app:«example-password»@db/app",
    "redis://:«ex@mp/le»@cache:6379/0",
    "amqp://a:«example»@one,amqp://b:«example»@two",
    f"https://«{FAKE}»@git.example.com/repo.git",
    "Authorization: Basic «ZXhhbXBsZQ==»\nAccept: */*",
    'curl -H "Authorization: Bearer «example»" https://example.com',
    'Authorization: «Digest username="example", response="example"»\n',
    f"('Proxy', 'Bearer «{FAKE}»')",
    "OTEL_EXPORTER_OTLP_HEADERS=authorization=Bearer%20«example1»",
    "Cookie: «session=example; theme=dark»\n",
    "x-api-key: «example-1»",
    "HOME=/home/dev\nDB_PASSWORD=«example»\nLANG=C",
    "export AWS_SECRET_ACCESS_KEY=«wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY»",
    "PGPASSWORD=«password» psql",
    "MY_SERVICE_TOKEN=«example»",
    "DB_PASS=«ex&am;p(le$!»",
    "NO_REPLY_PASSWORD=«(ex4mple!»\nSTATUSPAGE_TOKEN=«example»",
    "password: «myexamplepassword»\nold_password: «My_Example»\n",
    "API_KEY_2=«example»",
    f"STRIPE_KEY=«{FAKE}»",
    f"CLIENT_SECRET=«{FAKE * 20}» next",
    "  POSTGRES_PASSWORD: «example»\n",
    "db:\n  password: «example»\n  host: db",
    "aws_secret_access_key = «EXAMPLE0/EXAMPLE0»",
    "user=app password=«example» host=db",
    "Server=db;Pwd=«example»;Database=app",
    "https://example.com/?access_token=«example»&page=2",
    f"https://example.com/o?X-Amz-Signature=«{FAKE}»&x=1",
    'password = "«an example \\" phrase»"',
    'api_key: str = "«example»"',
    "os.environ['API_KEY'] = '«example»'",
    'apiKey := "«example»"',
    "{'client_secret': '«example»', 'n': 1}",
    f'{{"token": "«{FAKE}»"}}',
    '{"authorization": ["Bearer «example»"]}',
    '{"name":"DB_PASSWORD","value":"«example»"}',
    "- name: DB_PASSWORD\n  value: «example»\n",
    "<password>«example»</password>",
    "mysql --password=«example» -h db",
    "login --api-key «example1» --verbose",
    '["login", "--password", "«example»", "--verbose"]',
    "request.set('Authorization', 'Basic «ZXhhbXBsZQ==»')",
    # Colour codes and a URL's escapes.
    "\x1b[01;31m\x1b[KAPI_KEY\x1b[m\x1b[K=«example»",
    "DB_\x1b[01;31m\x1b[KPASS\x1b[m\x1b[KWORD=«example»\x1b[0m",
    '\x1b[34;1m"password"\x1b[0m\x1b[1;39m: \x1b[0m\x1b[0;32m"«example»"\x1b[0m',
    r"b'\x1b[32mAPI_KEY\x1b[0m=«example»'",
    "next=%2Fa%3Faccess_token%3D«example»%26page%3D2",
    *(
        "{}«{}»{}".format(encode(BEGIN), encode("\n+/".join(["", *PEM_LINES, ""])), encode(END))
        for encode in (quote, quote_plus)
    ),
    # A generated value next to a name.
    *(
        form.replace("…", f"«{FAKE}»")
        for form in [
            'os.environ.setdefault("API_KEY", "…")',
            'os.getenv(\n    "API_KEY",\n    "…",\n)',
            "define('DB_PASSWORD', '…');",
            "[(b'x-api-key', b'…'), (b'host', b'example.com')]",
            'api_key=Secret.from_token("…")',
            "map[Authorization:[Basic …] X-Api-Key:[…]]",
            "ENV API_KEY …\nENV A b",
            "set -x API_KEY …",
            "aws configure set aws_secret_access_key …",
            "password:\n  …\nuser: app",
            '"api_key":\n  "…"',
            "**API_KEY**: `…`",
            "| API_KEY | … |",
            "GITHUB_TOKEN_RO=…",
            "api_key_for_ci = '…'",
            "the secret access_token ….",
        ]
    ),
    "[(b'authorization', b'Basic «ZXhhbXBsZQ==»')]",
    "API_KEY ?= «example»",
    "password: |\n  «example»\nuser: app",
    # A place that holds nothing but a secret.
    "mysql -uroot -p«example» db",
    "mysqldump -h db \\\n  -p'«an example»' app",
    "sshpass -p «example» ssh -p 22 host",
    "docker login -u me -p «example» example.com",
    "redis-cli -h cache -a «example» ping",
    "machine example.com\n  login me\n  password «example»\n",
    "CREATE USER app WITH PASSWORD '«example»';",
    "create user app identified by '«example»';",
    'api_key=SecretStr("«example»")',
    'get(url, auth=("me", "«example»"))',
    '{"auths": {"example.com": {"auth": "«bWU6ZXhhbXBsZQ==»"}}}',
    "root:«ex@mple»@tcp(db:3306)/app",
    "jdbc:oracle:thin:app/«example»@db",
    f"Access key ID,Secret access key\n«AKIAIOSFODNN7EXAMPLE»,«{FAKE}»\n",
    f"CREDENTIALS\t«ASIAIOSFODNN7EXAMPLE»\t2027-01-02T10:00:00Z\t«{FAKE}\t{FAKE * 9}»",
    "curl -u app:«example» https://example.com",
    "{}«\n{}\n»{}".format(BEGIN, "\n".join(PEM_LINES), END),
    "{}«\n{}»\nThe output ends here.".format(BEGIN, "\n".join(PEM_LINES[:-1])),
    "$ tail key.pem\n«{}\n»{}".format("\n".join(PEM_LINES), END),
    "{}«{}»".format(BEGIN, "".join(f"\n  {n}\t{line}" for n, line in enumerate(PEM_LINES[:-1]))),
]
HARMLESS = [
    "sha256: " + "ab12" * 16,
    "commit 654fd23a1b2c3d4e5f60718293a4b5c6d7e8f901, id 123e4567-e89b-12d3-a456-426614174000",
    "task-0123456789abcdef0123456789 and sk-learn-is-not-the-name-of-it",
    "call_EXAMPLE0EXAMPLE0EXAMPLE0 toolu_01EXAMPLE0EXAMPLE0EXAMPLE0",
    '{"max_tokens": 4096, "input_token": 12, "token": "the", "eos_token": "<|endoftext|>"}',
    f'{{"next_page_token": "{FAKE}", "signature": "{FAKE}", "cache_key": "{FAKE}"}}',
    '{"password": {"type": "string"}, "api_key": null, "secret": ""}',
    "connect(user=user, password=password, api_key=self.api_key, token=tok)",
    "def connect(authkey=None):\n    secret = base64.b64decode(raw)\n    self.secret2 = secret2",
    'HF_TOKEN = "HF_TOKEN"\nf({password:e,raw:t});n.password=null;let a={client_secret: str2()}',
    "def login(password: str, api_key: Optional[str] = None, secret=b''):",
    'API_KEY = os.environ["API_KEY"]\npassword = getpass()\nsecret = other',
    'password = input("Password: ") or default("x")',
    "if password == 'x' or token != other:\n    token = tokens[0]",
    "token, value = get_token(value)\nself.token = 'comment'",
    "export API_KEY=$API_KEY TOKEN=${TOKEN} DB_PASSWORD=$(cat file) SECRET=<your-secret>",
    'headers = {"Authorization": f"Bearer {token}"}',
    "PWD=/home/dev\nOLDPWD=/tmp\nSSH_AUTH_SOCK=/tmp/agent\nPASSWORD_FILE=/run/db",
    "The password: it must be long. Use Bearer authentication_scheme_names.",
    'add("--password", help="x"); add("--api-key", "-k"); ["Authorization", "Accept"]',
    "class Login:\n    password: SecretStr\n    api_key: Credentials\n    secret: str\n",
    "Pass --password to set it, or --token TOKEN.",
    "http://localhost:8080/@scope/name ssh://git@example.com:22/a postgres://app:${PW}@db",
    f'assert pem.startswith("{BEGIN}") and pem.endswith("{END}")',
    "-----BEGIN CERTIFICATE-----\n" + "\n".join(PEM_LINES),
    "test_reset_password: FAILED\ntest_secret: ok\nTEST_API_KEY: \x1b[32mPASSED\x1b[0m",
    "src/secret:12:import os\nbin/password:3:\nlib/API_KEY:7:value=compute2(x)",
    f"SECRET_ID={FAKE}\nAPI_KEY_SHA256={FAKE}\nTOKEN_REGION=eu-central-1\ntoken_hash = '{FAKE}'",
    f"{'ab12' * 10} Reset the password\n{'cd34' * 10} Add a token\n",
    "the token OAuth2PasswordBearer, password tests/test_oauth2.py:12, secret my-tls-cert-2027",
    "token 2027-01-02T10:00:00Z <Token 0x7f3a2b1c4d5e> secret https://a1b2c3.example.com/x9y8",
    'token = get("apiKeySelectionExpression"); ["S3Credential", "S3CredentialProvider"]',
    'getenv("API_KEY", "your-api-key-here"); ["password", "password_confirmation2"]',
    "Authorization: Basic authentication is off. Send the login and password again.",
    "mysql -u root -p app; docker run --name mysql -p3306:3306 x; mysql db && mkdir -pv a",
    'docker login -p "$TOKEN"; sshpass -p $PW ssh; {"auth": "required"}; "%s:%s@tcp(%s)/app"',
    "uncut_store_call_duration_seconds_bucket_total_per_tenant",
]


def without_masks(text):
    return text.replace("[uncut: redacted]", "«»").replace("***", "«»")


def as_sent(case):
    return case.replace("«", "").replace("»", "")


def as_masked(case):
    return "«»".join(case.replace("»", "«").split("«")[::2])


@pytest.mark.parametrize("case", SECRETS)
def test_a_secret_is_masked_and_nothing_beside_it(case):
    assert without_masks(mask(as_sent(case))) == as_masked(case)


@pytest.mark.parametrize("case", SECRETS)
@pytest.mark.parametrize("levels", [1, 2, 3])
def test_it_is_masked_within_json_at_any_depth(case, levels):
    text = as_sent(case)
    for _ in range(levels):
        text = json.dumps({"output": text, "n": 1})
    text = mask(text)
    for _ in range(levels):
        text = json.loads(text)["output"]
    assert without_masks(text) == as_masked(case)


@pytest.mark.parametrize("case", SECRETS)
def test_it_is_masked_whatever_an_encoder_escapes(case):
    escaped = "".join(f"\\u{ord(character):04x}" for character in as_sent(case))
    assert without_masks(json.loads(mask(f'["{escaped}"]'))[0]) == as_masked(case)


@pytest.mark.parametrize("text", HARMLESS)
def test_hashes_ids_counts_and_code_are_left(text):
    for form in (text, json.dumps([text]), json.dumps([json.dumps([text])])):
        assert mask(form) == form


@pytest.mark.parametrize(
    ("pattern", "document", "expected"),
    [
        (r"pin \S+", '{"a":"pin 1","b":2}', {"a": "***", "*": 0}),
        (r"\d{16}", '{"card": 4242424242424242}', {"card": "***"}),
        (r"n\w+", r'["a\nbcd"]', ["a***"]),
        (r"é\s+x", r'["\u00e9\n x!"]', ["***!"]),
    ],
)
def test_json_stays_valid_under_a_users_pattern(pattern, document, expected):
    assert json.loads(Masker([pattern]).mask_text(document)) == expected


@pytest.mark.parametrize("pattern", ["(SECRET", r"(SECRET)\1", "(?=SECRET)", "(SECRET)?", ""])
def test_a_bad_pattern_is_refused_without_being_repeated(pattern):
    with pytest.raises(UsageError, match="redact-pattern") as refusal:
        Masker([pattern])
    assert "SECRET" not in str(refusal.value)


@pytest.mark.parametrize(
    "unit",
    [
        "token=",
        "token=a.",
        'password="',
        "://a:",
        "://a:b@",
        "sk-",
        "eyJ",
        BEGIN,
        END,
        "\\",
        "a",
        "token ",
        "token_",
        "TOKEN_A",
        "token a.",
        "mysql ",
        "a:",
        "a:@tcp(",
        "\x1b[m",
        "%25",
    ],
)
@pytest.mark.slow
def test_repetition_does_not_make_it_hang(unit):
    """Each would take minutes if a finder, or this pattern, went back over the text."""
    text = unit * (100_000 // len(unit)) + "\nDB_PASSWORD=example"
    assert not Masker([r"(a+)+b\d"]).mask_text(text).endswith("example")


@given(st.lists(st.sampled_from(SECRETS + HARMLESS).map(as_sent) | st.text(max_size=3), max_size=5))
def test_masking_never_lengthens_text_or_breaks_json(parts):
    document = json.dumps(["".join(parts), *parts], ensure_ascii=False)
    masked = mask(document)
    assert len(masked.encode()) <= len(document.encode())
    assert isinstance(json.loads(masked), list)
