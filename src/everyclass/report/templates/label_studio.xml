<View>
{% for key, tag in views.items() %}
  <{{ tag }} name="{{ key }}" value="${{ key }}"/>
{% endfor %}
{% if classes | length > 30 %}
  <Filter name="everyclass_filter" toName="{{ label }}" minlength="1"/>
{% endif %}
  <Choices name="{{ label }}" toName="{{ views | first }}" choice="single">
{% for name in classes or ["first class", "second class"] %}
{% if "$" in name %}
{# Label Studio takes $word in a value for a variable, unless a joiner parts them. It stores the alias. #}
    <Choice value="{{ name | replace("$", "$\u2060") }}" alias="{{ name }}"/>
{% else %}
    <Choice value="{{ name }}"/>
{% endif %}
{% endfor %}
  </Choices>
</View>
