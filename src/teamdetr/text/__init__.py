"""What translation and captioning share: vocabulary, batches, the LSTM decoder, beam search and BLEU."""
