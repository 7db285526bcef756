objective: Document the API
nodes:
  - id: outline
    agent: {prompt: Outline this API., tools: read}
  - id: review
    needs: [outline]
    anycast: {role: reviewer, text: {$artifact: outline}}
  - id: save
    needs: [outline, review]
    tool: fs.write
    input: {file: out/api.md, content: {$deliverable: true}}
  - id: count
    needs: [save]
    tool: code.execute
    input: {argv: [wc, -l, out/api.md]}
