# What the compact dialect changes in default.yaml.
tool_guide: |-
  These tools are available:
  $schemas

  To use one, end your turn with its arguments as JSON values, in order, with null for one that you skip:
  <tool_call>TOOL(VALUE,VALUE)</tool_call>
