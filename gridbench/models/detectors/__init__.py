"""The kinds of detector. None of them needs torch to give a verdict, a user's torch module aside."""
