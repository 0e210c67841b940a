"""Decode with Eole's inference engine."""

from eole.config.run import PredictConfig
from eole.inference_engine import InferenceEnginePY
from job import job, measure_decoding

engine = InferenceEnginePY(
    PredictConfig(
        model_path=job.model,
        src=f"{job.corpus}/test.source",
        beam_size=job.beam,
        top_k=int(job.beam == 1),  # without top_k=1, beam_size=1 samples
        batch_type="sents",
        batch_size=job.decode_batch,
        compute_dtype=job.precision,
    )
)
measure_decoding(lambda sources: [best for best, *_ in engine.infer_list(sources)[2]])
engine.terminate()
