"""What is measured, apart from the sentiment demo itself."""

LINKS = ("lan", "wan")
# These also run under SPU.
WORKLOADS = {
    "relu": "65,536 values",
    "gelu": "32×3072",
    "softmax": "12×32×32",
    "layernorm": "32×768",
    "matmul": "32×768×768",
    "embedding": "32 ids, 30,522×768",
    "mlp": "784-128-128-10, batch 1",
    "encoder": "one BERT-base layer, 32 tokens",
}
BATCHES = (("mlp", 64), ("mlp", 640), ("encoder", 1), ("encoder", 10))

# Arguments of `obliq`, by the heading of their table.
COMMANDS = {
    "Hidden rounding": (
        "bench encoder --rounding fast",
        "bench encoder --rounding hidden",
        "demo sentiment --rounding fast",
        "demo sentiment --rounding hidden",
        "demo sentiment --rounding hidden --link wan",
    ),
    "The demo on other links and OTs": (
        "demo sentiment --emulate lan",
        "demo sentiment --link wan --emulate wan",
        "demo sentiment --ot ferret",
    ),
    "Oblivious transfer and VOLE": (
        "bench cot --count 16777216 --backend softspoken",
        "bench cot --count 16777216 --backend ferret",
        "bench vole --field z64",
        "bench vole --field p61",
        "bench ope --count 1048576",
    ),
    "Functions": tuple(
        f"bench {name} --link wan" for name in ("sigmoid", "tanh", "rsqrt", "log", "sqrt")
    ),
    "Lookups at shared ids": (
        "bench fable --count 4096 --table-size 1048576 --bits 20",
        "bench fable --count 4096 --table-size 1048576 --bits 20 --link wan",
        "bench fable --count 4096 --table-size 1048576 --bits 20 --link wan --oprf lowmc",
        "bench fable --count 4096 --table-size 16777216 --bits 24 --link wan",
        "bench fable --count 4096 --table-size 16777216 --bits 24 --link wan --oprf lowmc",
        "bench join --count 4096 --table-size 1000000",
        "bench join --count 4096 --table-size 1000000 --link wan",
        "bench join --count 4096 --table-size 1000000 --link wan --emulate wan",
    ),
    "Lookups by key": (
        "bench psi --link wan",
        "bench psi --link wan --table-size 65536",
        "bench psi --link wan --count 4096",
        "bench psi --link wan --count 256 --bits 2304",
        "bench keyed --link wan",
    ),
    "Known indices": tuple(f"bench indices --count {count}" for count in (1, 64, 1024)),
    "Oblivious memory": (
        "bench memory --table-size 16384",
        "bench memory --table-size 16384 --link wan",
        "bench memory --table-size 16384 --checked",
        "bench memory --table-size 1048576",
        "bench memory --table-size 1048576 --link wan",
        "bench memory --table-size 1048576 --checked",
    ),
}

# Commands that run once, with the seconds that their paper reports.
PAPERS = {
    "bench psi --link wan --table-size 16777216": "17.7",
    "bench psi --checked --count 4096": "0.23",
    "bench psi --checked --count 65536": "1.3",
    "bench psi --checked --count 1048576": "18",
    "bench psi --checked --count 1048576 --epsilon 1": "13",
    "bench psi --checked --count 1048576 --epsilon 4": "10",
    "bench pir-psi --table-size 1048576": "0.22",
    "bench pir-psi --table-size 16777216": "0.67",
    "bench search --checked --count 1 --table-size 33554432": "81.7",
    "bench search --checked --count 32 --table-size 33554432": "120",
    "bench search --checked --count 1024 --table-size 33554432": "1,894",
    "bench matching --checked --count 8": "9.2",
    "bench matching --checked --count 64": "670",
    "bench matching --checked --count 128": "44,476 for 512",
    "bench scrypt --checked --count 8 --table-size 32": "42.1",
    "bench scrypt --checked --count 1 --table-size 1024": "168",
    "bench scrypt --checked --count 8 --table-size 1024": "1,396",
}

# Hugging Face models, and their links.
LARGE_MODELS = {
    "google-bert/bert-base-uncased wan": "BERT-base, 128 tokens, `wan`",
    "microsoft/resnet-50 lan": "ResNet-50, 224×224, `lan`",
    "microsoft/resnet-50 wan": "ResNet-50, 224×224, `wan`",
}

# Arguments of generation.py: the model, the link, the rounding and the bundle's tokens.
GENERATION = {
    "distilbert/distilgpt2 lan fast 288 --long": "DistilGPT-2, `lan`",
    "distilbert/distilgpt2 wan fast 288 --long": "DistilGPT-2, `wan`",
    "distilbert/distilgpt2 lan hidden 128": "DistilGPT-2, `lan`, hidden",
    "distilbert/distilgpt2 wan hidden 128": "DistilGPT-2, `wan`, hidden",
    "HuggingFaceTB/SmolLM2-135M-Instruct lan fast 128 --new 32": "SmolLM2-135M, `lan`",
    "HuggingFaceTB/SmolLM2-135M-Instruct lan hidden 128 --new 32": "SmolLM2-135M, `lan`, hidden",
}

# Files of examples/.
EXAMPLES = {
    "scikit_learn.py": "logistic regression, one row",
    "credit_score.py": "50 boosted trees behind an imputer, two rows",
    "fraud_score.py": "three lookups among 100,000 keys, and an MLP",
    "binary_search.py": "three searches in 2¹⁷ entries",
    "million_rows.py": "a linear model on a million rows",
    "embedding_bag.py": "512 shared ids into 519,820 rows",
    "market_share.py": "4,096 keys into 150,000 rows and then a million",
    "onnx_file.py": "MiniLM-L6, 32 tokens",
    "gpt2.py": "DistilGPT-2, 13 tokens",
    "gpt2_generation.py": "DistilGPT-2, 7 tokens and 4 new ones",
    "resnet.py": "ResNet-18, 224×224",
    "bert.py": "BERT-base, 128 tokens",
}
