# A task for lmms-eval, on rows.jsonl and its media in the working folder.
task: drawn
dataset_path: json
dataset_kwargs:
  data_files:
    test: rows.jsonl
test_split: test
output_type: generate_until
doc_to_messages: !function drawn.messages
doc_to_text: question
doc_to_target: answer
generation_kwargs:
  max_new_tokens: 1 # a letter, and far too few for a call
  temperature: 0
metric_list:
  - metric: exact_match
    aggregation: mean
    higher_is_better: true
