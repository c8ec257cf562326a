"""Embeds and searches texts through LangChain or LlamaIndex, as their guides do. It runs in .venv-clients.

It reads an order as JSON from stdin, and prints the result as JSON.
"""

import asyncio
import json
import sys


def langchain(url, key, model, texts, query):
    from langchain_core.vectorstores import InMemoryVectorStore
    from langchain_openai import OpenAIEmbeddings
    from langchain_text_splitters import RecursiveCharacterTextSplitter

    embeddings = OpenAIEmbeddings(model=model, base_url=url, api_key=key, check_embedding_ctx_length=False)
    chunks = RecursiveCharacterTextSplitter().create_documents(texts)
    store = InMemoryVectorStore(embeddings)
    ids = store.add_documents(chunks)
    return {
        "texts": [chunk.page_content for chunk in chunks],
        "vectors": [store.store[each]["vector"] for each in ids],
        "query": asyncio.run(embeddings.aembed_query(query)),
        "found": store.similarity_search(query, k=1)[0].page_content,
    }


def llama_index(url, key, model, texts, query):
    from llama_index.core import VectorStoreIndex
    from llama_index.core.schema import TextNode
    from llama_index.embeddings.openai_like import OpenAILikeEmbedding

    embedding = OpenAILikeEmbedding(model_name=model, api_base=url, api_key=key)
    nodes = [TextNode(text=text) for text in texts]
    index = VectorStoreIndex(nodes, embed_model=embedding)
    return {
        "texts": texts,
        "vectors": [index.vector_store.get(node.node_id) for node in nodes],
        "query": asyncio.run(embedding.aget_query_embedding(query)),
        "found": index.as_retriever(similarity_top_k=1).retrieve(query)[0].text,
    }


if __name__ == "__main__":
    order = json.load(sys.stdin)
    client = {"langchain": langchain, "llama_index": llama_index}[order.pop("client")]
    print(json.dumps(client(**order)))
