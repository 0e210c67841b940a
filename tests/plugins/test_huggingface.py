"""The huggingface engine against `transformers`, on tiny randomly initialized models."""

import json
import pickle
import re
import shutil
import subprocess
import sys
from contextlib import nullcontext
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import sentencepiece
import torch
from seqbench.plugins.engines.huggingface import HuggingFace, hub

import seqbench
from seqbench.data.batching import iterate_training_batches
from seqbench.data.encoding import encode_dataset
from seqbench.data.preprocessor import IGNORE_INDEX
from seqbench.engine import Setup
from seqbench.errors import InputError
from seqbench.model.generation import SamplingOptions, generate_continuation, run_beam_search
from seqbench.model.inference import predict_split
from seqbench.model.model import Model, collate_batch
from seqbench.options import DecodingOptions
from seqbench.planning.plan import create_plan
from seqbench.recipe import Recipe, RecipeDocument
from seqbench.task import Dataset, Example, Shape

transformers = pytest.importorskip("transformers")
tokenizers = pytest.importorskip("tokenizers")

TEXTS = ["the cat sat on the mat", "a dog", "seven big birds sang in the old tree", "no", "cats chase dogs"]
SIZES = {"hidden_size": 24, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 48}
T5 = {"d_model": 24, "d_kv": 16, "d_ff": 48, "num_layers": 2, "num_heads": 2, "decoder_start_token_id": 0}
BART = {"d_model": 24, "init_std": 0.2, "scale_embedding": True, "forced_eos_token_id": None} | {
    f"{side}_{key}": value
    for side in ("encoder", "decoder")
    for key, value in {"layers": 1, "attention_heads": 2, "ffn_dim": 48, "layerdrop": 0.5}.items()
}
MODELS = {
    "bart": ("BartForConditionalGeneration", BART | {"decoder_start_token_id": 1}, "<s> $A </s>"),
    "pegasus": ("PegasusForConditionalGeneration", BART | {"decoder_start_token_id": 0}, "$A </s>"),
    "bert": ("BertForMaskedLM", SIZES, "<s> $A </s>"),
    "t5": ("T5ForConditionalGeneration", T5, "$A </s>"),
    "gpt2": ("GPT2LMHeadModel", {"n_embd": 24, "n_layer": 2, "n_head": 2, "initializer_range": 0.2}, "$A"),
    "qwen": ("Qwen3ForCausalLM", SIZES | {"num_key_value_heads": 1, "head_dim": 16, "initializer_range": 0.2}, "$A"),
}
CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def models_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("models")
    for name, (class_name, sizes, template) in MODELS.items():
        backend = tokenizers.ByteLevelBPETokenizer()
        backend.train_from_iterator(TEXTS, vocab_size=270, special_tokens=["<pad>", "</s>", "<s>"], show_progress=False)
        backend = tokenizers.Tokenizer.from_str(backend.to_str())
        special_tokens = [("</s>", 1), ("<s>", 2)]
        backend.post_processor = tokenizers.processors.TemplateProcessing(
            single=template, special_tokens=special_tokens
        )
        tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=backend, pad_token="<pad>", eos_token="</s>")
        tokenizer.save_pretrained(directory / name)
        torch.manual_seed(0)
        network_class = getattr(transformers, class_name)
        config = network_class.config_class(vocab_size=272, pad_token_id=0, eos_token_id=1, bos_token_id=2, **sizes)
        save_network(network_class(config), directory / name)
    save_marian_model(directory / "marian")
    return directory


def save_network(network, directory):
    if hasattr(network, "final_logits_bias"):
        network.final_logits_bias.normal_()
    network.save_pretrained(directory)


def save_marian_model(directory):
    """As in the OPUS-MT models: a SentencePiece model for each language, one vocabulary, and <pad> last."""
    directory.mkdir()
    pieces = ["</s>", "<unk>", ">>fr<<"]
    for name, texts in {"source": TEXTS * 9, "target": [*TEXTS, *["at he do in é"] * 9]}.items():
        options = {"vocab_size": 40, "hard_vocab_limit": False, "minloglevel": 2, "num_threads": 1}
        with (directory / f"{name}.spm").open("wb") as file:
            sentencepiece.SentencePieceTrainer.train(sentence_iterator=iter(texts), model_writer=file, **options)
        processor = sentencepiece.SentencePieceProcessor(str(directory / f"{name}.spm"))
        pieces += processor.id_to_piece(list(range(3, len(processor))))
    vocabulary = {piece: index for index, piece in enumerate(dict.fromkeys([*pieces, "<pad>"]))}
    (directory / "vocab.json").write_text(json.dumps(vocabulary))
    paths = [str(directory / name) for name in ("source.spm", "target.spm", "vocab.json")]
    transformers.MarianTokenizer(*paths).save_pretrained(directory)
    special_ids = dict.fromkeys(["pad_token_id", "decoder_start_token_id"], len(vocabulary) - 1) | {"eos_token_id": 0}
    config = transformers.MarianConfig(vocab_size=len(vocabulary), **special_ids, **BART)
    save_network(transformers.MarianMTModel(config), directory)


def load_pretrained_model(name, shape, examples, **options):
    info = HuggingFace.resolve_info(HuggingFace.Config(model=name, **options), Path())
    data = encode_dataset(
        Dataset(shape, examples, examples, examples, ("any",)), HuggingFace.load_tokenizer(info.config, shape)
    )
    model = Model(HuggingFace, info.config, Setup(info.width, shape, data.max_length), data.preprocessor)
    model.engine.load_weights(model.ends, data.preprocessor)
    return model.eval(), data


def create_recipe(engine, **overrides):
    task = {"name": "reverse", "max_length": 4, "train_size": 40, "validation_size": 4, "test_size": 4}
    return {"tasks": [task], "engines": [engine], "budget": {"steps": 2, "batch_size": 4}, "seeds": 1, **overrides}


def plan_recipe(keys):
    document = RecipeDocument.load(keys)
    return create_plan(document, document.validate_section(Recipe, document.root, document.root), "cpu")


def get_run_id(keys):
    return plan_recipe(keys).experiments[0].create_spec(seed=1).id


@pytest.mark.parametrize("name", ["bert", "t5", "gpt2", "qwen", "marian"])
def test_each_family_passes_conformance_checks(models_directory, name):
    results = seqbench.check("huggingface", set={"model": str(models_directory / name)}, device="cpu").results
    assert not [str(result) for result in results if result.status == "failed"]
    assert {result.check.name for result in results if result.status == "skipped"} == {"width dial"}


def assert_generation_matches_transformers(name, max_length):
    examples = [Example(text, TEXTS[i - 1]) for i, text in enumerate(TEXTS)]
    model, data = load_pretrained_model(name, Shape.N_TO_M, examples)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    is_encoder_decoder = transformers.AutoConfig.from_pretrained(name).is_encoder_decoder
    auto_class = transformers.AutoModelForSeq2SeqLM if is_encoder_decoder else transformers.AutoModelForCausalLM
    reference = auto_class.from_pretrained(name)
    batch = collate_batch(data.test, np.arange(len(examples)), CPU)  # padded, unlike the reference's inputs
    with torch.no_grad():
        logits = model.compute_logits(model(batch))
        hypotheses = run_beam_search(
            model, model.encode_batch(batch).state, torch.full((len(examples),), max_length), DecodingOptions()
        )
        for row, example in enumerate(examples):
            source = tokenizer(example.source).input_ids
            target = [*tokenizer(example.target, add_special_tokens=False).input_ids, tokenizer.eos_token_id]
            if is_encoder_decoder:
                target = tokenizer(text_target=example.target).input_ids
                expected = reference(torch.tensor([source]), labels=torch.tensor([target])).logits[0]
            else:
                source += tokenizer("\n").input_ids
                expected = reference(torch.tensor([source + target[:-1]])).logits[0, -len(target) :]
            torch.testing.assert_close(logits[row, : len(target)], expected, atol=1e-3, rtol=1e-4)
            ids = torch.tensor([source])
            output = reference.generate(
                ids, attention_mask=torch.ones_like(ids), max_new_tokens=max_length, do_sample=False
            )
            output = output[0, 1 if is_encoder_decoder else len(source) :].tolist()
            stop_ids = [] if hypotheses[row].truncated else [tokenizer.eos_token_id]
            assert hypotheses[row].tokens + stop_ids == output


@pytest.mark.parametrize("name", ["t5", "gpt2", "qwen", "bart", "marian", "pegasus"])
def test_logits_and_greedy_output_match_transformers(models_directory, name):
    assert_generation_matches_transformers(models_directory / name, max_length=8)


def test_marian_tokenizer_matches_transformers(models_directory):
    expected = transformers.AutoTokenizer.from_pretrained(models_directory / "marian")
    actual = HuggingFace.load_tokenizer(HuggingFace.Config(model=models_directory / "marian"), Shape.N_TO_M)
    actual = pickle.loads(pickle.dumps(type(actual).model_validate_json(actual.model_dump_json())))
    texts = [*TEXTS, "  the   ｃat é ", "a 猫猫 dog", ">>fr<< the dog", ""]
    sources, targets = list(actual.encode_sources(texts)), list(actual.encode(texts))
    assert sources == expected(texts).input_ids
    assert [[*ids, 0] for ids in targets] == expected(text_target=texts).input_ids != sources
    assert list(map(actual.decode, targets[: len(TEXTS)])) == TEXTS


def test_layerdrop_is_disabled_and_sinusoids_stay_frozen(models_directory):
    model, data = load_pretrained_model(models_directory / "marian", Shape.N_TO_M, [Example("a dog", "no")])
    batch = collate_batch(data.test, np.arange(1), CPU)
    expected = model(batch)
    assert all(torch.allclose(model.train()(batch), expected, atol=1e-5) for _ in range(10))
    assert not model.engine.body.encoder.embed_positions.weight.requires_grad


def test_weights_without_logit_bias_load(models_directory):
    model, _ = load_pretrained_model(models_directory / "bart", Shape.N_TO_M, [Example("a dog", "no")])
    model.load_state_dict({key: value for key, value in model.state_dict().items() if key != "ends.logit_bias"})
    assert not model.ends.logit_bias.any()


@pytest.mark.parametrize("is_special", [True, False])
def test_only_a_special_token_may_lack_an_embedding(models_directory, tmp_path, is_special):
    directory = shutil.copytree(models_directory / "bart", tmp_path / "spare")
    tokenizer = transformers.AutoTokenizer.from_pretrained(directory)
    tokenizer.add_tokens([f"<filler {index}>" for index in range(len(tokenizer), 272)])
    tokenizer.add_special_tokens({"mask_token": "<mask>"}) if is_special else tokenizer.add_tokens("<mask>")
    tokenizer.save_pretrained(directory)
    with nullcontext() if is_special else pytest.raises(InputError, match="273 tokens, but embeddings for only 272"):
        assert max(*hub.load_tokenizer(directory, None, Shape.N_TO_M, "").encode_sources(["a <mask>"])) < 272


@pytest.mark.network
def test_bart_large_cnn_tokenizes_like_transformers():
    name = "facebook/bart-large-cnn"
    try:
        actual = hub.load_tokenizer(name, None, Shape.N_TO_M, "")
    except InputError as error:
        if "cannot load" not in str(error):
            raise
        pytest.skip("the hub cannot be reached")
    expected = transformers.AutoTokenizer.from_pretrained(name)
    assert list(actual.encode_sources(TEXTS)) == expected(TEXTS).input_ids
    assert [[*ids, actual.stop] for ids in actual.encode(TEXTS)] == expected(text_target=TEXTS).input_ids
    assert max(*actual.encode_sources(["a <mask>"])) < len(actual)


def test_model_with_language_tokens_is_rejected(tmp_path):
    transformers.M2M100Config().save_pretrained(tmp_path)
    transformers.NllbTokenizer().save_pretrained(tmp_path)
    with pytest.raises(InputError, match="language token"):
        plan_recipe(create_recipe(f"huggingface:{tmp_path}"))


def test_model_with_narrow_embeddings_is_rejected(models_directory, tmp_path):
    directory = shutil.copytree(models_directory / "bert", tmp_path / "electra")
    transformers.ElectraConfig(vocab_size=272, embedding_size=8, **SIZES).save_pretrained(directory)
    with pytest.raises(InputError, match="embedding size 8 and hidden size 24"):
        load_pretrained_model(directory, Shape.N_TO_1, [Example("a", "b")])


def test_continuation_matches_transformers(models_directory):
    model, _ = load_pretrained_model(
        models_directory / "gpt2", Shape.LANGUAGE_MODEL, [Example("", text) for text in TEXTS]
    )
    tokenizer = transformers.AutoTokenizer.from_pretrained(models_directory / "gpt2")
    ids = torch.tensor([[tokenizer.eos_token_id, *tokenizer("the cat").input_ids]])
    reference = transformers.AutoModelForCausalLM.from_pretrained(models_directory / "gpt2").generate(
        ids, max_new_tokens=9
    )
    continuation = generate_continuation(model, "the cat", SamplingOptions(length=9, temperature=0), torch.Generator())
    assert continuation and "the cat" + continuation == tokenizer.decode(reference[0], skip_special_tokens=True)


@pytest.mark.network
def test_hub_model_matches_transformers():
    try:
        hub.resolve_revision("google-t5/t5-small", None, Path())
    except InputError:
        pytest.skip("the hub cannot be reached")
    assert_generation_matches_transformers("google-t5/t5-small", max_length=3)


def test_encoder_tags_each_word_at_first_subword(models_directory):
    examples = [Example(tuple(text.split()), tuple(word[0] for word in text.split())) for text in TEXTS]
    model, data = load_pretrained_model(models_directory / "bert", Shape.N_TO_N, examples)
    tokenizer = transformers.AutoTokenizer.from_pretrained(models_directory / "bert")
    names = data.preprocessor.target.names
    reference = transformers.AutoModelForTokenClassification.from_pretrained(
        models_directory / "bert", num_labels=len(names)
    )
    reference.classifier.load_state_dict(model.ends.output.state_dict())
    with torch.no_grad():
        logits = model.compute_logits(model(collate_batch(data.test, np.arange(len(examples)), CPU)))
        for row, prediction in enumerate(predict_split(model, data.test, DecodingOptions())):
            encoded = tokenizer(TEXTS[row], return_tensors="pt")
            expected = reference(**encoded).logits[0]
            torch.testing.assert_close(logits[row, : len(expected)], expected)
            word_starts = [encoded.char_to_token(word.start()) for word in re.finditer(r"\S+", TEXTS[row])]
            labels = data.test.targets[row]
            assert np.flatnonzero(labels != IGNORE_INDEX).tolist() == word_starts
            assert tuple(names[i] for i in labels[word_starts]) == examples[row].target
            assert prediction.value == tuple(names[i] for i in expected[word_starts].argmax(1))


def test_classifier_truncates_long_text_and_escapes_special_tokens(models_directory):
    tokenizer = HuggingFace.load_tokenizer(HuggingFace.Config(model=models_directory / "bert"), Shape.N_TO_1)
    (first,) = tokenizer.encode_sources(["a </s> b"])
    unpickled, truncated = pickle.loads(pickle.dumps(tokenizer)).encode_sources(["a </s> b", "x y " * 999])
    assert first == unpickled and first.count(1) == 1
    assert (len(truncated), truncated[-1]) == (512, 1)


def test_plan_counts_truncated_classifier_inputs(models_directory, tmp_path):
    rows = [f"{TEXTS[n % 5]} {n} {'x y ' * 200 if n < 3 else ''},{'ab'[n % 2]}" for n in range(40)]
    (tmp_path / "texts.csv").write_text("\n".join(["text,label", *rows]))
    keys = create_recipe(
        f"huggingface:{models_directory / 'bert'}", tasks=[{"name": "file", "path": str(tmp_path / "texts.csv")}]
    )
    assert [cell.cut for cell in plan_recipe(keys).create_manifest("").cells] == [3]


@pytest.mark.parametrize("name", ["t5", "qwen"])
def test_frozen_and_random_weights_options(models_directory, name):
    examples = [Example(text, text) for text in TEXTS]
    default, frozen, random = (
        load_pretrained_model(models_directory / name, Shape.N_TO_M, examples, **options)[0]
        for options in ({}, {"frozen": True}, {"random_weights": True})
    )
    assert [key for key, weight in frozen.named_parameters() if weight.requires_grad] == ["ends.output.weight"]
    assert torch.equal(frozen.ends.get_head_parameters()[0], default.ends.get_head_parameters()[0])
    for (key, trained), untrained in zip(default.named_parameters(), random.parameters(), strict=True):
        assert trained.shape == untrained.shape and (trained.dim() == 1 or not torch.equal(trained, untrained)), key


def test_pretrained_engine_shares_batches_but_not_hyperparameters(models_directory):
    keys = create_recipe(
        f"huggingface:{models_directory / 'gpt2'}", budget={"steps": 6, "batch_tokens": 20, "parameters": 600_000}
    )
    keys["engines"].append("lstm")
    gpt2, lstm = plan_recipe(keys).experiments
    batches = [
        list(islice(iterate_training_batches(task.data.train, task.info.protocol.budget, 1), 6))
        for task in (gpt2.task, lstm.task)
    ]
    assert [batch.tolist() for batch in batches[0]] == [batch.tolist() for batch in batches[1]]
    assert not np.array_equal(gpt2.task.data.train.lengths, lstm.task.data.train.lengths)
    assert (gpt2.training.precision, gpt2.size.width) == ("fp32", 24)
    assert gpt2.lr < lstm.lr / 10 and "gpt2" in gpt2.engine.info.pretraining


def test_changed_weights_change_run_id_and_missing_weights_are_rejected(models_directory, tmp_path):
    import safetensors.torch

    directory = shutil.copytree(models_directory / "gpt2", tmp_path / "copy")
    run_id = get_run_id(create_recipe(f"huggingface:{directory}"))
    assert get_run_id(create_recipe(f"huggingface:{directory}")) == run_id
    weights = safetensors.torch.load((directory / "model.safetensors").read_bytes())
    del weights["transformer.ln_f.bias"]
    safetensors.torch.save_file(weights, directory / "model.safetensors")
    assert get_run_id(create_recipe(f"huggingface:{directory}")) != run_id
    with pytest.raises(InputError, match=r"lacks 1 .*ln_f.bias"):
        load_pretrained_model(directory, Shape.N_TO_M, [Example("a", "b")])


def test_remote_code_is_never_executed(models_directory, tmp_path):
    directory = shutil.copytree(models_directory / "gpt2", tmp_path / "custom")
    (directory / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')", encoding="utf-8")
    config = {"model_type": "own", "auto_map": {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}}
    (directory / "config.json").write_text(json.dumps(config), encoding="utf-8")
    with pytest.raises(InputError, match="never runs a model's own code"):
        plan_recipe(create_recipe(f"huggingface:{directory}"))
    assert not (tmp_path / "ran").exists()


@pytest.mark.slow
def test_saved_model_is_self_contained_and_relocatable(models_directory, tmp_path):
    source_directory = shutil.copytree(models_directory / "bert", tmp_path / "origin")
    rows = [f"{'good fine' if i % 2 else 'bad awful'} thing {i},{'yes' if i % 2 else 'no'}" for i in range(60)]
    (tmp_path / "data.csv").write_text("\n".join(["text,label", *rows]), encoding="utf-8")
    engine = f"huggingface:{source_directory}"
    settings = {"huggingface.lr": 3e-3, "training.validations": 1, "budget.batch_size": 8}
    seqbench.train(tmp_path / "data.csv", engine=engine, out=tmp_path / "saved", steps=40, set=settings, debug=True)
    shutil.rmtree(source_directory)
    moved = seqbench.load(shutil.move(tmp_path / "saved", tmp_path / "moved"))
    assert moved.predict(["good fine thing 77", "bad awful thing 78"]) == ["yes", "no"]


def test_missing_extra_error_shows_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(InputError, match="pip install 'transformers"):
        plan_recipe(create_recipe("huggingface:some/model"))


@pytest.mark.slow
def test_transformers_is_imported_lazily():
    code = (
        "import sys, seqbench.planning.plan, seqbench.workflows.predictor, seqbench.registry.loader as r;"
        "assert 'huggingface' in r.Registry().engines.classes;"
        "assert not {'transformers', 'tokenizers', 'huggingface_hub'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
