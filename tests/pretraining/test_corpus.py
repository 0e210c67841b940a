"""Decontamination of the pretraining corpus."""

from seqbench.pretraining.corpus import build_corpus, remove_contaminated_segments
from seqbench.task import Dataset, Example, Shape

NUMBER_WORDS = ["one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"]


def test_decontamination_ignores_boundaries_case_and_punctuation():
    segments = [
        "Nothing here.",
        "She said: It's a charm",
        "ing journey, really.",
        "A fine day.",
        "one\nFine!\n",
        "Last.",
    ]
    remaining = remove_contaminated_segments(segments, ["it 's a charming journey .", "fine"])
    assert remaining == ["Nothing here.", "A fine day.", "Last."]


def test_corpus_includes_training_inputs_and_excludes_held_out_examples():
    sentences = [f"this is sentence number {word} of the task" for word in NUMBER_WORDS]
    examples = [Example(sentence, sentence.upper()[::-1]) for sentence in sentences]
    task = Dataset(Shape.N_TO_M, examples[:1] + examples[4:], examples[:2], examples[2:4], ("any",))
    lines = ["plain words", f"quoted: {sentences[1]}.", f"an answer, {examples[3].target}", "more plain words"]
    corpus = Dataset(Shape.LANGUAGE_MODEL, [Example("", line) for line in lines], [], [], ("any",))
    result = build_corpus(corpus, [task], task_inputs=True)
    assert [e.target for e in (*result.validation, *result.train)] == [
        "plain words",
        "more plain words",
        *sentences[4:],
    ]
