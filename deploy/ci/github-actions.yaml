# Previews each pull request, and keeps one comment on it up to date. Copy this file to
# .github/workflows/, and set the values in capitals. docs/guides/previews.md says what it exposes.
name: trimtab preview

on: pull_request

# A newer push replaces a preview that is still going, so an older one cannot comment last.
concurrency:
  group: trimtab-preview-${{ github.event.pull_request.number }}
  cancel-in-progress: true

permissions: {}

jobs:
  plan:
    # A fork's code must not run with these credentials.
    if: github.event.pull_request.head.repo.full_name == github.repository
    runs-on: ubuntu-latest
    timeout-minutes: 60
    # It needs trimtab, git and tofu or terraform.
    container: REGISTRY/trimtab-ci:0.1.0
    # Give this environment required reviewers, and trust only it in the role.
    environment: preview
    permissions:
      contents: read
      id-token: write
    env:
      TRIMTAB_STORE: dynamodb://TABLE
      TRIMTAB_SECRETS: vault://MOUNT
      TRIMTAB_ALLOW_COMMANDS: "true"
      VAULT_ADDR: https://VAULT_HOST
      SOURCE: FOLDER_OF_DECLARATIONS
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: aws-actions/configure-aws-credentials@v5
        with:
          role-to-assume: PREVIEW_ROLE_ARN
          aws-region: REGION
      - name: Plan
        env:
          VAULT_ROLE_ID: ${{ secrets.PREVIEW_VAULT_ROLE_ID }}
          VAULT_SECRET_ID: ${{ secrets.PREVIEW_VAULT_SECRET_ID }}
        run: trimtab plan "$SOURCE" --run -o markdown >preview.md
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: trimtab-preview
          path: preview.md
          overwrite: true
          retention-days: 1

  # A job of its own, so that the branch's modules never run beside a token that can write.
  comment:
    needs: plan
    if: ${{ !cancelled() && needs.plan.result != 'skipped' }}
    runs-on: ubuntu-latest
    timeout-minutes: 5
    permissions:
      pull-requests: write
    steps:
      - uses: actions/download-artifact@v4
        continue-on-error: true
        with:
          name: trimtab-preview
      - name: Comment
        shell: bash
        env:
          TOKEN: ${{ github.token }}
          AUTHOR: github-actions[bot]
          NUMBER: ${{ github.event.pull_request.number }}
          COMMIT: ${{ github.event.pull_request.head.sha }}
          # Give each source's workflow a mark of its own.
          MARK: <!-- trimtab preview -->
        run: |
          [ -s preview.md ] || echo "### trimtab: the preview failed, and the job's log says why" >preview.md
          printf '%s\n%s\n\nFor commit %s.\n' "$MARK" "$(cat preview.md)" "$COMMIT" | jq -Rs '{body: .}' >comment.json
          issues=$GITHUB_API_URL/repos/$GITHUB_REPOSITORY/issues
          api() { curl -sS --fail-with-body --max-time 60 -H "Authorization: Bearer $TOKEN" -H 'Content-Type: application/json' "$@"; }
          for page in $(seq 30); do
            api "$issues/$NUMBER/comments?per_page=100&page=$page" >page.json
            id=$(jq 'map(select(.user.login == env.AUTHOR and (.body | startswith(env.MARK))))[0].id // empty' page.json)
            if [ -n "$id" ] || [ "$(jq length page.json)" -lt 100 ]; then break; fi
          done
          if [ -n "$id" ]; then
            api -X PATCH -d @comment.json "$issues/comments/$id" >/dev/null
          else
            api -d @comment.json "$issues/$NUMBER/comments" >/dev/null
          fi
