"""Decode through `seqbench.load`, using a model that `seqbench run` trained."""

import numpy as np
from job import job, measure_decoding

import seqbench

predictor = seqbench.load(job.model)
# CTranslate2 has one length limit for all outputs, so replace seqbench's limit for each source length with it.
type(predictor.preprocessor).compute_output_limits = lambda self, lengths: np.full_like(lengths, job.max_length)
measure_decoding(lambda sources: predictor.predict(sources, beam=job.beam))
