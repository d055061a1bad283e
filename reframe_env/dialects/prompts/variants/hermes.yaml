# What the hermes dialect changes in default.yaml.
tool_guide: |-
  These tools are available:
  $schemas

  To use one, end your turn with a call laid out like this:
  <tool_call>
  {"name": "TOOL", "arguments": {"NAME": VALUE}}
  </tool_call>
