"""Decode with CTranslate2, using the weights that seqbench trained."""

from pathlib import Path

import ctranslate2
from ctranslate2_convert import convert_model
from job import job, measure_decoding

convert_model(Path(job.model), Path(job.output_directory), job.layers, job.heads)

# With `single_thread`, each core decodes its own batch; otherwise all cores share one batch.
inter_threads, intra_threads = (job.core_count, 1) if job.single_thread else (1, job.core_count)
translator = ctranslate2.Translator(
    job.output_directory, compute_type=job.precision, inter_threads=inter_threads, intra_threads=intra_threads
)


def translate_sentences(sources: list[str]) -> list[str]:
    tokens = [source.split() for source in sources]
    results = translator.translate_batch(
        tokens, beam_size=job.beam, max_batch_size=job.decode_batch, max_decoding_length=job.max_length
    )
    return [" ".join(result.hypotheses[0]) for result in results]


measure_decoding(translate_sentences)
