"""Trains a small tokenizer of each family, and records what the original library makes of some texts."""

import itertools
import json
from pathlib import Path
from typing import Any

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, trainers
from tokenizers import normalizers as norms
from tokenizers import pre_tokenizers as splits
from tokenizers import processors as posts

HERE = Path(__file__).parent
TEXTS: list[str] = json.loads((HERE / "texts.json").read_text())
LLAMA3 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def trained(model: Any, trainer: Any, **stages: Any) -> Any:
    tokenizer = Tokenizer(model)
    for name, stage in stages.items():
        setattr(tokenizer, name, stage)
    tokenizer.train_from_iterator(TEXTS[:8] * 2, trainer)
    return tokenizer


def families() -> dict[str, Any]:
    start = posts.TemplateProcessing(single="<s> $A", pair="<s> $A <s>:1 $B:1", special_tokens=[("<s>", 0)])
    specials = ["<s>", "</s>", "<unk>", "<|endoftext|>"]

    def byte_level(**stages: Any) -> Any:
        alphabet = splits.ByteLevel.alphabet()
        trainer = trainers.BpeTrainer(vocab_size=360, initial_alphabet=alphabet, special_tokens=specials[3:])
        return trained(models.BPE(), trainer, decoder=decoders.ByteLevel(), **stages)

    def pieces(**stages: Any) -> Any:
        spelled = [f"<0x{b:02X}>" for b in range(256)]
        decoder = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
        model = models.BPE(unk_token="<unk>", fuse_unk=True, byte_fallback=True)
        trainer = trainers.BpeTrainer(vocab_size=400, limit_alphabet=40, special_tokens=specials + spelled)
        tokenizer = trained(model, trainer, decoder=decoders.Sequence(decoder), post_processor=start, **stages)
        file = json.loads(tokenizer.to_str())
        file["added_tokens"] = file["added_tokens"][: len(specials)]
        return Tokenizer.from_str(json.dumps(file))

    roberta = byte_level(
        pre_tokenizer=splits.Sequence([splits.Digits(True), splits.ByteLevel()]),
        post_processor=posts.RobertaProcessing(("</s>", 1), ("<s>", 0)),
    )
    roberta.add_tokens([AddedToken("<mask>", lstrip=True, rstrip=True), AddedToken("cat", single_word=True)])
    return {
        "gpt2": byte_level(pre_tokenizer=splits.ByteLevel(add_prefix_space=False)),
        "roberta": roberta,
        "llama3": byte_level(
            normalizer=norms.NFC(),
            pre_tokenizer=splits.Sequence(
                [splits.Split(Regex(LLAMA3), "isolated"), splits.ByteLevel(add_prefix_space=False, use_regex=False)]
            ),
            post_processor=posts.Sequence([posts.ByteLevel(), start]),
        ),
        "llama2": pieces(normalizer=norms.Sequence([norms.Prepend("▁"), norms.Replace(" ", "▁")])),
        "mistral": pieces(pre_tokenizer=splits.Metaspace(prepend_scheme="first", split=False)),
        "bert": trained(
            models.WordPiece(unk_token="[UNK]"),
            trainers.WordPieceTrainer(vocab_size=250, special_tokens=["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]),
            normalizer=norms.BertNormalizer(),
            pre_tokenizer=splits.BertPreTokenizer(),
            post_processor=posts.BertProcessing(("[SEP]", 3), ("[CLS]", 2)),
            decoder=decoders.WordPiece(),
        ),
        "unigram": trained(
            models.Unigram(),
            trainers.UnigramTrainer(vocab_size=160, special_tokens=specials, unk_token="<unk>"),
            normalizer=norms.Sequence(
                [norms.NFKD(), norms.StripAccents(), norms.Lowercase(), norms.Replace(Regex(" {2,}"), " "), norms.Strip()]
            ),
            pre_tokenizer=splits.Sequence([splits.Punctuation("merged_with_previous"), splits.Metaspace()]),
            decoder=decoders.Metaspace(),
        ),
    }


for family, made in families().items():
    (HERE / family).mkdir(exist_ok=True)
    made.save(str(HERE / family / "tokenizer.json"), pretty=False)
    ids = [made.encode(text).ids for text in TEXTS]
    made.enable_truncation(24)
    pairs = [made.encode(a, b) for a, b in itertools.pairwise(TEXTS)]
    want = {
        "IDs": ids,
        "Decoded": [made.decode(row) for row in ids],
        "Cut": [made.encode(text).ids for text in TEXTS],
        "Pairs": [[pair.ids, pair.type_ids] for pair in pairs],
    }
    (HERE / family / "want.json").write_text(json.dumps(want, ensure_ascii=False, separators=(",", ":")) + "\n")
