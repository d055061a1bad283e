# What env.tools adds to default.yaml, for tools that have no wording of their own there.
picture_result: "Image $id:"
empty_result: The tool returned nothing.
unguided_tool: "Tool: $name($arguments). $description"
