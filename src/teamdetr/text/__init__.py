"""What translation and captioning share: vocabulary, batches, the LSTM decoder, beam search and BLEU."""

__all__: list[str] = []
