"""`train TEXT OUT THREADS` trains gensim's skip-gram; `score VECTORS` tests any on analogies."""

import json
import sys

from gensim.models import KeyedVectors, Word2Vec

if sys.argv[1] == "train":
    text, out, threads = sys.argv[2:]
    Word2Vec(corpus_file=text, sg=1, workers=int(threads)).wv.save(out)
else:
    from gensim.test.utils import datapath

    path = sys.argv[2]
    load = KeyedVectors.load_word2vec_format if path.endswith(".vec") else KeyedVectors.load
    accuracy, _ = load(path).evaluate_word_analogies(datapath("questions-words.txt"))
    print(json.dumps({"accuracy": accuracy}))
